#include "tests/fuzz/player.h"

#include <grpc/byte_buffer.h>

#include "server/checkpoint/files.h"
#include "server/rpc/dispatch.h"
#include "server/shard/groups.h"
#include "server/shard/removal.h"
#include "tests/fuzz/payload.h"
#include "tests/fuzz/require.h"
#include "tests/support/scratch.h"

enum { MOST_SHARDS = 4, SCRIPT_BYTES = 1 << 16, DRAWN_ID = 7, POLL_US = 20 };

static struct settings settings = {.cluster_name = "fuzz", .threads = 1, .keep = 1};
static char *scratch;
static double now;

/* With ld's --wrap, so that a script can name incarnations, instances and cursors. */
// NOLINTBEGIN(bugprone-reserved-identifier)
ssize_t __wrap_getrandom(void *to, size_t bytes, unsigned flags);

ssize_t __wrap_getrandom(void *to, size_t bytes, unsigned flags)
{
    (void)flags;
    *(uint8_t *)memset(to, 0, bytes) = DRAWN_ID;
    return (ssize_t)bytes;
}
// NOLINTEND(bugprone-reserved-identifier)

static double read_clock(void)
{
    return now;
}

Fuzz__Script *script_read(const char *path)
{
    size_t size;
    char *bytes = file_read_whole(path, SCRIPT_BYTES, &size, &(struct error){0});
    Fuzz__Script *script = bytes ? fuzz__script__unpack(NULL, size, (uint8_t *)bytes) : NULL;
    require(script);
    free(bytes);
    return script;
}

void player_start(struct player *player, const Fuzz__Script *script, uint64_t memory_limit_bytes)
{
    *player = (struct player){0};
    now = 1;
    settings.shard_count = 1 + script->other_shards % MOST_SHARDS;
    settings.shard = script->shard % settings.shard_count;
    struct store_config config = {
        .shard = settings.shard,
        .device = cpu_device_open(instruction_set_find("scalar"), 1, &player->error),
        .memory_limit_bytes = memory_limit_bytes,
        .clock = read_clock};
    cluster_map_init(&config.map, settings.shard_count);
    require(config.device && (player->shard = shard_new(&config, PLAYER_CLIENTS)));
    player->service =
        (struct service){&settings, player->shard, .request_memory = &player->request_memory,
                         .traffic = &player->traffic};
    request_memory_init(&player->request_memory, memory_limit_bytes * REQUEST_MEMORY_SHARES);
}

static void start_runner(struct player *player)
{
    scratch = scratch_make(access("/dev/shm", W_OK) == 0 ? "/dev/shm" : NULL);
    require(data_dir_open(&player->storage.dir, scratch,
                          (struct owner){settings.cluster_name, settings.shard}, &player->error));
    player->storage.runner =
        runner_new((struct task_context){player->shard, &player->storage.dir, settings.keep, {""}});
    require(player->storage.runner);
    player->service.storage = &player->storage;
}

static void hang_up(struct player *player)
{
    service_hang_up(&player->service, &player->binding);
}

void player_stop(struct player *player)
{
    hang_up(player);
    if (player->storage.runner) {
        runner_free(player->storage.runner);
        data_dir_close(&player->storage.dir);
        scratch_remove(scratch);
    }
    struct device *device = player->shard->store.config.device;
    shard_free(player->shard);
    device->close(device);
    free(player->kept);
}

/* OPERATION_COUNT if it has none. */
static enum operation_id operation_of(const Fuzz__Step *step)
{
    enum operation_id id = 0;
    while (id < OPERATION_COUNT && !(step->request && step->request->hello &&
                                     step->request->request_case == operations[id].stream_field))
        id++;
    return id;
}

Paramd__Header *step_header(const Fuzz__Step *step)
{
    return operation_of(step) < OPERATION_COUNT ? *request_header(&step->request->hello->base)
                                                : NULL;
}

void player_prepare(struct player *player, const Fuzz__Step *step)
{
    enum operation_id operation = operation_of(step);
    if ((operation == OPERATION_CHECKPOINT || operation == OPERATION_CHECKPOINTS) &&
        !player->storage.runner)
        start_runner(player);
    if (step->hangs_up)
        hang_up(player);
    now += step->pause_ms * 1e-3;
    if (step->pause_ms && player->shard->gate.state == GATE_OPEN)
        shard_sweep(player->shard);
    if (step->pause_ms)
        shard_review_groups(player->shard);
}

static void *copy_of(const void *bytes, size_t size)
{
    void *copy = size ? malloc(size) : NULL;
    return copy ? memcpy(copy, bytes, size) : NULL;
}

static grpc_byte_buffer *encode(const struct player *player, const Fuzz__Step *step)
{
    const Paramd__StreamRequest *request = step->request;
    size_t size = request->payload.len;
    void *payload;
    if (step->hands_on) {
        bool is_parts = operation_of(step) == OPERATION_CHECKPOINT &&
                        request->checkpoint->phase == PARAMD__CHECKPOINT_REQUEST__PHASE__COMMIT;
        size = player->kept_bytes - (player->kept_bytes && !is_parts); /* a manifest has no NUL */
        payload = copy_of(player->kept, size);
    } else if (step->value != 0) {
        payload = payload_for(&player->shard->store, request, step->value, &size);
    } else {
        payload = copy_of(request->payload.data, size);
    }
    return frame_encode(&request->hello->base, payload, size);
}

/* Encoding reads all that the reply points to. */
static void take_reply(struct player *player, const struct exchange *exchange)
{
    if (exchange->output_bytes) {
        free(player->kept);
        player->kept_bytes = exchange->output_bytes;
        player->kept = copy_of(exchange->output, exchange->output_bytes);
    }
    require(protobuf_c_message_check(exchange->reply));
    grpc_byte_buffer_destroy(
        frame_encode(exchange->reply, exchange->output, exchange->output_bytes));
}

static bool handle(struct exchange *exchange, enum operation_id operation,
                   grpc_byte_buffer *received, void (*on_handling)(bool))
{
    if (on_handling)
        on_handling(true);
    exchange->request = frame_decode(received, operations[operation].request, &exchange->arena,
                                     &exchange->input, &exchange->error);
    bool ok = exchange->request && service_handle(exchange, operation);
    if (on_handling)
        on_handling(false);
    return ok;
}

bool player_send(struct player *player, const Fuzz__Step *step)
{
    enum operation_id operation = operation_of(step);
    if (operation == OPERATION_COUNT)
        return true;
    grpc_byte_buffer *received = encode(player, step);
    bool ok, running = false;
    do {
        struct exchange exchange = {.service = &player->service,
                                    .binding = &player->binding,
                                    .role = step->as_reader ? ROLE_READER : ROLE_ADMIN};
        ok = handle(&exchange, operation, received, running ? NULL : player->on_handling);
        if (ok) {
            take_reply(player, &exchange);
        } else {
            require_cause(&exchange.error);
            error_as_text(&exchange.error);
            player->error = exchange.error;
        }
        running = ok && operation == OPERATION_CHECKPOINT &&
                  ((Paramd__CheckpointReply *)exchange.reply)->state ==
                      PARAMD__CHECKPOINT_REPLY__STATE__RUNNING;
        arena_free(&exchange.arena);
        if (running)
            usleep(POLL_US);
    } while (running);
    grpc_byte_buffer_destroy(received);
    return ok;
}

bool player_play(struct player *player, const Fuzz__Step *step)
{
    player_prepare(player, step);
    return player_send(player, step);
}
