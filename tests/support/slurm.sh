# shellcheck shell=bash
# A Slurm cluster of two nodes, n1 and n2, which are network namespaces. The caller is in namespaces of its own, with
# an empty /run, and its end is the daemons' too.

start_slurm() {
    local host
    hostname head
    ip link add switch up type bridge
    ip address add 10.79.0.100/24 dev switch
    printf '127.0.0.1 localhost\n10.79.0.100 head\n10.79.0.1 n1\n10.79.0.2 n2\n' >/run/hosts
    mount --bind /run/hosts /etc/hosts
    mkdir -p /run/munge /run/slurm/{state,n1,n2}
    mungekey --create --keyfile /run/munge/key
    munged --force --key-file /run/munge/key --log-file /run/munge/log --seed-file /run/munge/seed
    export SLURM_CONF=/run/slurm/slurm.conf
    echo CgroupPlugin=cgroup/v1 >/run/slurm/cgroup.conf
    cat >$SLURM_CONF <<'CONF'
ClusterName=lab
SlurmctldHost=head
SlurmUser=root
StateSaveLocation=/run/slurm/state
SlurmdSpoolDir=/run/slurm/%n
SlurmdPidFile=/run/slurm/%n.pid
SlurmdLogFile=/run/slurm/%n.log
SlurmctldLogFile=/run/slurm/head.log
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
NodeName=n[1-2] CPUs=2
PartitionName=all Nodes=ALL Default=YES
CONF
    slurmctld
    for host in 1 2; do
        ip netns add "n$host"
        ip link add "port$host" up master switch type veth peer name "eth$host" netns "n$host"
        ip -n "n$host" -batch - <<<"address add 10.79.0.$host/24 dev eth$host"$'\n'"link set eth$host up"$'\nlink set lo up'
        nsenter --net="/run/netns/n$host" unshare --uts sh -c "hostname n$host && slurmd"
    done
    timeout 60 srun --nodes=2 true || { tail /run/slurm/*.log && return 1; }
}
