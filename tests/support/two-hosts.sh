# shellcheck shell=bash
# Two hosts as network namespaces. Source this first: the script then runs again in namespaces of its own, as the host
# `near`, so nothing that it makes or sends gets out. `rsh far COMMAND` gives the bare environment that rsh does.
#
#   host   cable               a decoy with the same address on both
#   near   eno1, 10.77.0.1     br0, 172.20.0.1
#   far    enp9s0, 10.77.0.2   br0, 172.20.0.1

if [[ ${1:-} != --inside ]]; then
    user=()
    ((EUID == 0)) || user=(--map-root-user)
    exec unshare "${user[@]}" --net --uts --mount --pid --fork --kill-child --mount-proc "$0" --inside
fi

mount -t tmpfs none /run
printf '127.0.0.1 localhost\n10.77.0.1 near\n10.77.0.2 far\n' >/run/hosts
mount --bind /run/hosts /etc/hosts
hostname near
ip netns add far
for at in '' '-n far'; do
    # shellcheck disable=SC2086
    {
        ip $at link set lo up
        ip $at link add br0 type veth peer name br0-end
        ip $at address add 172.20.0.1/16 dev br0
        ip $at link set br0 up
        ip $at link set br0-end up
    }
done
ip link add eno1 type veth peer name enp9s0 netns far
ip address add 10.77.0.1/24 dev eno1
ip -n far address add 10.77.0.2/24 dev enp9s0
ip link set eno1 up
ip -n far link set enp9s0 up

mkdir /run/bin
cat >/run/bin/rsh <<'SCRIPT'
#!/bin/sh
shift
exec ip netns exec far unshare --uts env -i PATH=/usr/bin:/bin sh -c "hostname far; cd; $*"
SCRIPT
chmod +x /run/bin/rsh
ln -s "$(impi path mpiexec)" /run/bin/mpiexec
ln -s "$(dirname "$(impi path mpiexec)")/pmi_proxy" /run/bin
PATH=/run/bin:$PATH
