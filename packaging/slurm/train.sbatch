#!/bin/bash
# Trains with torchrun, beside one paramd shard on each node. Near the time limit it saves and
# requeues itself. Submit it from shared storage: sbatch train.sbatch [ARGUMENT OF THE SCRIPT]...
#SBATCH --nodes=2
#SBATCH --cpus-per-task=8
#SBATCH --mem=16G
#SBATCH --time=4:00:00
# The warning comes this many seconds before the limit. Allow for one step and two saves.
#SBATCH --signal=B:USR1@300
#SBATCH --ntasks-per-node=1 --requeue --open-mode=append
set -euo pipefail

script=train.py
workers_per_node=1
shard_memory=8G                # the part of --mem that is not for the workers
export STATE_DIR=$PWD/training # for this training alone, on storage that all nodes share

# srun passes the signal on as SIGKILL, so the shards skip a save that nobody would load.
stop_steps() { jobs -p | xargs -r kill 2>/dev/null || true; wait; }
fail() { stop_steps; echo "train.sbatch: $*" >&2; exit 1; }
on_each_node=(srun --overlap --kill-on-bad-exit --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}")
umask 077

# The lock keeps other jobs out while this one runs, and its id does while it is requeued.
mkdir -p "$STATE_DIR/jobs"
exec 9>>"$STATE_DIR/owner"
flock --nonblock 9 || fail "cannot lock $STATE_DIR: is another job using it?"
owner=$(<"$STATE_DIR/owner")
queued=$(squeue --me --noheader --format=%A)
if [[ $owner != "$SLURM_JOB_ID" ]] && grep -qxF "${owner:-none}" <<<"$queued"; then
    fail "$STATE_DIR belongs to job $owner, which is still in the queue"
fi
echo "$SLURM_JOB_ID" >"$STATE_DIR/owner"

# Each run has a new data directory, which shares only the job's checkpoints with earlier runs.
# So the shards start empty, whatever a kill left behind, and the script says what to restore.
rm -rf "$STATE_DIR"/paramd-run.*
run=$(mktemp -d "$STATE_DIR/paramd-run.XXXXXX")
ln -s ../jobs "$run/jobs"
export STOP_FILE=$run/stop REQUEUE_FILE=$run/requeue
trap 'touch "$STOP_FILE"' USR1
trap 'stop_steps; rm -rf "$run"' EXIT

# Each node finds two free ports: for its shard, and on the first node for torchrun.
"${on_each_node[@]}" python3 -c '
import os, socket
sockets = [socket.create_server(("", 0)) for _ in range(2)]
ports = [each.getsockname()[1] for each in sockets]
print(os.environ["SLURM_NODEID"], os.environ["SLURMD_NODENAME"], *ports)' | sort -n >"$run/nodes"
cluster=$(awk '{print $2 ":" $3}' "$run/nodes" | paste -sd,)
names=$(awk '{print "DNS:" $2}' "$run/nodes" | paste -sd,)
read -r _ first_node _ torchrun_port <"$run/nodes"

# New credentials for each run, since a requeued job may get other hosts.
certify=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 365)
"${certify[@]}" -subj "/CN=paramd authority" -keyout "$run/ca.key" -out "$run/ca.crt"
"${certify[@]}" -subj "/CN=paramd shard" -keyout "$run/shard.key" -out "$run/shard.crt" \
    -CA "$run/ca.crt" -CAkey "$run/ca.key" \
    -addext "subjectAltName=$names" -addext basicConstraints=CA:FALSE
rm "$run/ca.key"
for role in reader admin; do openssl rand -hex 32 >"$run/$role.token"; done
export PARAMD_SERVER=$cluster PARAMD_CA_FILE=$run/ca.crt PARAMD_TOKEN_FILE=$run/admin.token

# shellcheck disable=SC2016 # each node expands these
"${on_each_node[@]}" --label bash -c '
    port=$(awk "\$1 == $SLURM_NODEID {print \$3}" "$0")
    exec paramd --shard "$SLURM_NODEID" --listen "0.0.0.0:$port" "$@"' "$run/nodes" \
    --cluster "$cluster" --cluster-name "slurm-$SLURM_JOB_ID" \
    --data-dir "$run" --memory-limit "$shard_memory" \
    --tls-cert "$run/shard.crt" --tls-key "$run/shard.key" --tls-ca "$run/ca.crt" \
    --reader-token-file "$run/reader.token" --admin-token-file "$run/admin.token" &
shards=$!
deadline=$((SECONDS + 120))
until status=$(paramctl status 2>&1); do
    kill -0 "$shards" 2>/dev/null || fail "a shard did not start: see its error above"
    ((SECONDS < deadline)) || fail "the shards do not answer: $status"
    sleep 1
done
echo "train.sbatch: the shards are at $cluster, and their credentials are in $run"

# shellcheck disable=SC2016
"${on_each_node[@]}" bash -c 'exec torchrun --node-rank "$SLURM_NODEID" "$@"' torchrun \
    --nnodes "$SLURM_JOB_NUM_NODES" --nproc-per-node "$workers_per_node" \
    --master-addr "$first_node" --master-port "$torchrun_port" "$script" "$@" &
training=$!
while kill -0 "$training" 2>/dev/null; do wait "$training" || true; done # USR1 interrupts a wait
wait "$training" || fail "training failed: see its error above. Submit it again to resume"
stop_steps

if [[ -e $REQUEUE_FILE ]]; then
    echo "train.sbatch: saved, and requeueing"
    scontrol requeue "$SLURM_JOB_ID" || fail "cannot requeue. Submit it again to resume"
else
    echo "train.sbatch: finished"
fi
