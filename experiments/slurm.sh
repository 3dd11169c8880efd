#!/bin/bash
# Runs a command beside a one-node Slurm of its own, then stops it. Needs Debian's slurm-wlm and munge.
#
#     experiments/slurm.sh python -m experiments.robustness slurm
#     experiments/slurm.sh bash
#
# The daemons listen on loopback only and keep everything, their key included, in a temporary folder.
# Arrays are limited to three jobs, so that a small sweep has to be packed.
set -euo pipefail
PATH="$PATH:/usr/sbin"
[ $# -gt 0 ] || { echo "usage: $0 COMMAND..." >&2; exit 2; }

# Slurm binds to whatever this machine's name resolves to.
address=$(getent ahostsv4 "$(hostname)" | awk 'NR == 1 { print $1 }')
[[ $address == 127.* ]] || { echo "$(hostname) resolves to $address, which is not loopback" >&2; exit 1; }

node=$(hostname -s) user=$(id -un) port=${SLURM_PORT:-16817} daemons=()
folder=$(mktemp -d)
chmod 711 "$folder" # munged insists that its socket can be reached
export SLURM_CONF=$folder/slurm.conf

stop() {
    if [ ${#daemons[@]} -eq 3 ]; then
        timeout 10 scancel --user "$user" || true
        for _ in $(seq 20); do [ -n "$(timeout 5 squeue --noheader)" ] && sleep 0.5 || break; done
    fi
    kill "${daemons[@]}" 2>/dev/null || true
    wait
    rm -r "$folder"
}
trap stop EXIT

cat >"$SLURM_CONF" <<END
ClusterName=local
SlurmctldHost=$node($address)
SlurmctldPort=$port
SlurmdPort=$((port + 1))
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=$user
SlurmdUser=$user
AuthInfo=socket=$folder/munge.socket
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
MailProg=/bin/true
MpiDefault=none
MaxArraySize=3
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
$(slurmd -C | head -1) NodeAddr=$address
PartitionName=main Nodes=ALL Default=YES MaxTime=INFINITE State=UP
END
mkdir -m 700 "$folder/state" "$folder/spool"
mungekey --create --keyfile "$folder/munge.key"
munged --foreground --socket "$folder/munge.socket" --key-file "$folder/munge.key" \
    --pid-file "$folder/munge.pid" --seed-file "$folder/munge.seed" >>"$folder/log" 2>&1 &
daemons+=($!)
for _ in $(seq 50); do [ -S "$folder/munge.socket" ] || sleep 0.1; done
for daemon in slurmctld slurmd; do
    $daemon -D >>"$folder/log" 2>&1 &
    daemons+=($!)
done

for _ in $(seq 30); do
    state=$(timeout 5 sinfo --noheader --format=%t 2>/dev/null || true)
    [ "$state" = idle ] && break || sleep 1
done
[ "$state" = idle ] || { cat "$folder/log" >&2; echo "Slurm did not start" >&2; exit 1; }
"$@"
