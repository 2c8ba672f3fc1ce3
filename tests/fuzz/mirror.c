#include "tests/fuzz/mirror.h"

#include <stdlib.h>
#include <string.h>

#include "server/replication/copy.h"
#include "server/replication/replay.h"
#include "server/shard/succession.h"
#include "tests/fuzz/digest.h"
#include "tests/fuzz/require.h"

/* A keyed variable may have more spare rows here than in the original. */
enum { MEMORY_FACTOR = 8 };

static struct shard *original;
static struct oplog *oplog;
static struct oplog_reader *reader;
static struct replay replay;
static struct error error;
static struct wire_writer received;

/* Days away from the original's, as another host's is. */
static double read_clock(void)
{
    return 1e6;
}

static void receive(void *context)
{
    (void)context;
    for (struct oplog_piece piece; oplog_take(reader, SIZE_MAX, &piece, 1);
         loan_release(piece.loan))
        wire_put(&received, piece.bytes, piece.size);
    oplog_acknowledge(reader, UINT64_MAX);
    require(!received.has_failed);
}

static void apply_received(void)
{
    for (struct wire_reader entries = {received.bytes, received.used}; entries.left;) {
        struct entry_head head;
        WIRE_GET(&entries, head);
        require(replay_entry(&replay, wire_take(&entries, head.size, 1), head.size, &error));
    }
    wire_free(&received);
}

static void fill(void)
{
    require((reader = oplog_reader_new(oplog)));
    require(copy_run(&(struct copy){original, oplog, reader}, &error));
    apply_received();
    require(replay.is_filled);
}

void mirror_start(struct shard *shard)
{
    original = shard;
    struct store_config config = shard->store.config;
    config.memory_limit_bytes *= MEMORY_FACTOR;
    config.clock = read_clock;
    replay =
        (struct replay){shard_new(&config, shard->sessions.limit), .kinds_seen = replay.kinds_seen};
    require(replay.shard && (oplog = oplog_new(shard)));
    oplog_begin(oplog, 0, receive, NULL);
    fill();
}

void mirror_refill(void)
{
    oplog_reader_free(reader);
    wire_free(&received);
    shard_wipe(replay.shard);
    replay.is_filled = false;
    fill();
}

void mirror_stop(void)
{
    oplog_reader_free(reader);
    oplog_free(oplog);
    wire_free(&received);
    shard_free(replay.shard);
}

bool mirror_agrees(void)
{
    apply_received();
    return digest_of_shard(replay.shard) == digest_of_shard(original);
}

uint64_t mirror_differences(void)
{
    require(copy_run(&(struct copy){original, oplog, .id = replay.finished.id + 1}, &error));
    apply_received();
    return replay.finished.differences;
}

uint64_t mirror_kinds_seen(void)
{
    return replay.kinds_seen;
}
