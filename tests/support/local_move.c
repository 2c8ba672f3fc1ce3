#include "tests/support/local_move.h"

#include <string.h>

#include "common/random_id.h"
#include "server/replication/inflow.h"
#include "server/replication/outflow.h"
#include "server/shard/tidying.h"
#include "tests/support/suite.h"

enum { ROUND = 1 };

static struct error error;

#define assert_done(ok) ck_assert_msg(ok, "%s", error.message)

static void read_batch(void *reader, void *to, size_t size)
{
    memcpy(to, wire_take(reader, size, 1), size);
}

static void deliver(struct outflow *outflow, struct inflow *inflow, uint64_t *offset)
{
    struct flow_queue *queue = &outflow->forwarder.queue;
    for (struct flow_batch *batch; (batch = flow_queue_take(queue, 0));
         flow_batch_free(queue, batch)) {
        struct arena arena = {0};
        struct flow_lack *lacks = NULL;
        struct wire_reader reader = {batch->writer.bytes, batch->writer.used};
        struct flow_piece piece = {outflow->forwarder.shard->store.config.shard, *offset,
                                   reader.left, read_batch, &reader};
        assert_done(inflow_take(inflow, &piece, &arena, &lacks, &error) && !lacks);
        *offset += piece.size;
        arena_free(&arena);
    }
}

void local_move(struct shard *first, struct shard *second, bool switches,
                void (*after_each_step)(void))
{
    bool grows = first->store.config.map.shard_count == 1;
    struct shard *source = grows ? first : second, *target = grows ? second : first;
    struct move_state move = {MOVE_COPYING, random_id()};
    cluster_map_resize(&first->store.config.map, grows ? 2 : 1, &move.next);
    assert_done(shard_begin_move(first, &move, &error) && shard_begin_move(second, &move, &error));

    struct outflow outflow = {0};
    struct inflow *inflow = inflow_new(target);
    ck_assert(inflow && outflow_open(&outflow, source, (double[2]){0}));
    uint64_t offset = 0, bytes, catalog;
    for (bool is_sealed = false; !is_sealed; after_each_step()) {
        assert_done(outflow_is_level(&outflow) ? outflow_seal(&outflow, ROUND, &is_sealed, &error)
                                               : outflow_copy(&outflow, &bytes, &error));
        deliver(&outflow, inflow, &offset);
    }
    struct history history = first->past.history.known;
    struct handover nothing = {ROUND};
    assert_done(shard_check_can_switch(first, &catalog, &error));
    assert_done(
        shard_prepare_move(source, &nothing, catalog, &history, &error) &&
        shard_prepare_move(target, inflow_handover(inflow, ROUND), catalog, &history, &error));
    after_each_step();
    shard_end_move(source, switches);
    shard_end_move(target, switches);
    handover_free(&nothing);
    inflow_free(inflow);
    outflow_close(&outflow);
    after_each_step();
    shard_tidy(first);
    after_each_step();
}
