#!/bin/sh
# Starts a one-node Slurm in a new folder, then runs its arguments. Use it as root in fresh network and PID namespaces,
# where it has loopback alone and its daemons end with it.
set -eu
here=$(mktemp -d "$PWD/slurm.XXXX")
mkdir -p "$here/state" "$here/spool"
export SLURM_CONF="$here/slurm.conf"
cat > "$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
StateSaveLocation=$here/state
SlurmdSpoolDir=$here/spool
SlurmctldPidFile=$here/slurmctld.pid
SlurmdPidFile=$here/slurmd.pid
SlurmctldLogFile=$here/slurmctld.log
SlurmdLogFile=$here/slurmd.log
NodeName=$(hostname -s) NodeAddr=127.0.0.1 CPUs=2 RealMemory=4000
PartitionName=test Nodes=ALL Default=YES State=UP
END
# Slurm resolves no address while 127.0.0.1 is the only one.
ip address add 127.0.0.2/8 dev lo
slurmctld
slurmd
timeout 60 sh -c 'until [ "$(sinfo -h -o %t 2>/dev/null)" = idle ]; do sleep 1; done'
"$@"
