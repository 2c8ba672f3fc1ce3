#include "tests/soak/faults.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    LONGEST_STOP_MS = 1000,
    CUTS_BETWEEN_FAULTS = 4,
    MS_BETWEEN_CUTS = 150,
    MOST_FRAMES_BEFORE_A_CUT = 8,
    ROUNDS_FOR_A_MUTE = 8
};

static unsigned pick(struct faults *faults, size_t choices)
{
    return (unsigned)((size_t)rand_r(&faults->seed) % choices);
}

static void break_connection(struct faults *faults,
                             void (*fault)(struct relay *, enum relay_direction, unsigned))
{
    struct relay *relay =
        faults->cluster->relays[pick(faults, faults->cluster->shards.shard_count)];
    enum relay_direction direction = pick(faults, 2) ? RELAY_REQUESTS : RELAY_REPLIES;
    fault(relay, direction, pick(faults, MOST_FRAMES_BEFORE_A_CUT));
    usleep(MS_BETWEEN_CUTS * 1000);
}

static void stop_for_a_while(struct faults *faults, pid_t pid)
{
    kill(pid, SIGSTOP);
    usleep(pick(faults, LONGEST_STOP_MS) * 1000);
    kill(pid, SIGCONT);
}

static void stop_shard(struct faults *faults)
{
    const struct test_cluster *shards = &faults->cluster->shards;
    stop_for_a_while(faults, shards->pid[pick(faults, shards->shard_count)]);
}

static void stop_worker(struct faults *faults)
{
    stop_for_a_while(faults, faults->workers->pid[pick(faults, WORKER_COUNT)]);
}

static void restart_shard(struct faults *faults)
{
    struct test_cluster *shards = &faults->cluster->shards;
    size_t shard =
        (faults->lasting_shard + 1 + pick(faults, shards->shard_count - 1)) % shards->shard_count;
    cluster_stop_shard(shards, shard);
    cluster_start_shard(shards, shard);

    /* Until it answers, it may not yet be ready for the next SIGTERM. */
    struct paramd_cluster_status *status;
    struct paramd_error error;
    if (paramd_status(faults->client, &status, &error))
        die("no status after a restart: %s", error.message);
    if (status->shards[shard]->code)
        die("shard %zu has not come back: %s", shard, status->shards[shard]->problem);
    paramd_free(status);
}

void faults_run_round(struct faults *faults, bool may_mute)
{
    void (*left[])(struct faults *) = {stop_shard, stop_worker, restart_shard};
    if (++faults->rounds % ROUNDS_FOR_A_MUTE == 0 && may_mute)
        break_connection(faults, relay_mute_after);
    for (size_t count = sizeof left / sizeof *left; count; count--) {
        for (int cut = 0; cut < CUTS_BETWEEN_FAULTS; cut++)
            break_connection(faults, relay_cut_after);
        unsigned chosen = pick(faults, count);
        left[chosen](faults);
        left[chosen] = left[count - 1];
    }
}
