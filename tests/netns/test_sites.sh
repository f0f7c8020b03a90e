#!/bin/bash
# Runs a command beside an installed tree, a conda package and a Slurm cluster of two nodes, n1 and n2, which are network
# namespaces. Slurm and podman need root. The command's end is the daemons' too.
# shellcheck disable=SC2016 # for the inner shell
set -euo pipefail
[[ ${TEST_ALL:-} ]] || exec "$@"
cache=${DAPL_LAB_CACHE:-$HOME/.cache/dapl-lab} scratch=$TEST_SCRATCH
unset DAT_OVERRIDE LD_LIBRARY_PATH

if [[ $1 != --inside ]]; then
    sudo=()
    ((EUID == 0)) || sudo=(sudo -E env PATH="$PATH")
    tests/support/install-packages environment-modules podman crun debootstrap
    [[ -e $cache/rattler-build/bin/rattler-build ]] || micromamba create -qy -p "$cache/rattler-build" -c conda-forge rattler-build
    if [[ ! -e $cache/debian.tar ]]; then
        mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Codename: bookworm' | sed -n 1p)
        "${sudo[@]}" sh -ec 'debootstrap --variant=minbase bookworm "$1" "$2" >/dev/null; tar -C "$1" -cf "$1.tar" .; rm -r "$1"' \
            - "$scratch/debian" "$mirror"
        cp "$scratch/debian.tar" "$cache/debian.part" && mv "$cache/debian."{part,tar}
    fi
    PATH=$PATH:$cache/rattler-build/bin make -s -o all install conda PREFIX="$scratch/udapl" PACKAGES="$scratch"
    exec "${sudo[@]}" env DAPL_LAB_CACHE="$cache" unshare --net --uts --mount --pid --fork --kill-child --mount-proc "$0" --inside "$@"
fi
shift

mount -t tmpfs none /run
ip link set lo up
export I_MPI_ROOT=$cache/impi HOME=$scratch MICROMAMBA
MICROMAMBA=$(command -v micromamba)
PATH=$I_MPI_ROOT/bin:/usr/sbin:/usr/bin:/sbin:/bin

hostname head
ip link add switch up type bridge
ip address add 10.79.0.100/24 dev switch
printf '127.0.0.1 localhost\n10.79.0.100 head\n10.79.0.1 n1\n10.79.0.2 n2\n' >/run/hosts
mount --bind /run/hosts /etc/hosts
mkdir /run/slurm
export SLURM_CONF=/run/slurm/slurm.conf
tests/lab/slurm configure /run/slurm head 'n[1-2]'
tests/lab/slurm munge /run/slurm
slurmctld
for host in 1 2; do
    ip netns add "n$host"
    ip link add "port$host" up master switch type veth peer name "eth$host" netns "n$host"
    ip -n "n$host" -batch - <<<"address add 10.79.0.$host/24 dev eth$host"$'\n'"link set eth$host up"$'\nlink set lo up'
    nsenter --net="/run/netns/n$host" unshare --uts sh -c "hostname n$host && slurmd"
done
timeout 60 srun --nodes=2 true || { tail /run/slurm/*.log && exit 1; }
"$@" || exit
