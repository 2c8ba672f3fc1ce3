#include "server/node/stop.h"

#include <math.h>

#include "server/base/log.h"
#include "server/shard/moves.h"

static const double RETRY_SECONDS = 5;

/* Its memory may be the only copy, and a disk that is full can be cleared. So it goes on trying. */
static void save_copy(struct node *node, bool is_final)
{
    const struct store_config *config = &node->shard->store.config;
    if (!store_is_in_map(&node->shard->store))
        return;
    struct shard_entry entry;
    roster_entry(node->roster, config->shard, &entry);
    struct member_save save = {
        node->record.cluster_id, node->record.name.id,    entry.term, entry.version,
        config->shard,           config->map.shard_count, is_final,   config->map.epoch};
    if (!node->settings->data_dir[0]) {
        log_warning("stopping with a copy of shard %u that nobody has taken over, and no data-dir "
                    "to save it in",
                    save.shard);
        return;
    }
    struct error error;
    for (double left = node->settings->stop_timeout_seconds;
         !member_save_write(node->settings, node->shard, save, &error); left -= RETRY_SECONDS) {
        if (left <= 0 || node->must_hurry || error.code == ERROR_MISMATCH) {
            node->outcome = error;
            error_prefix(&node->outcome, "this shard's variables could not be saved");
            return;
        }
        log_error("cannot save: %s; it keeps trying for %.0f s, or until another signal",
                  error.message, ceil(left));
        for (double due = clock_now() + RETRY_SECONDS; clock_now() < due && !node->must_hurry;)
            keeper_wait(node, due - clock_now());
    }
}

void keeper_save_and_finish(struct node *node, bool is_final)
{
    struct shard *shard = node->shard;
    node->has_finished = true;
    if (shard->move.phase == MOVE_COPYING)
        shard_end_move(shard, false);
    save_copy(node, is_final);
    if (shard->move.phase != MOVE_PREPARED)
        return;
    shard_end_move(shard, true);
    save_copy(node, false); /* only etcd can say that the switch was made */
}
