#include "config.h"

#include "proto/grpc_setup.h"

#include <grpc/compression.h>
#include <grpc/support/log.h>
#include <grpc/support/time.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/limits.h"

/* ThreadSanitizer cannot see the locks inside libgrpc that order a batch before its completion. */
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#define HAND_OVER(tag) __tsan_release(tag)
#define TAKE_OVER(tag) __tsan_acquire(tag)
#else
#define HAND_OVER(tag) ((void)(tag))
#define TAKE_OVER(tag) ((void)(tag))
#endif

#ifndef GRPC_LOGS_THROUGH_ABSEIL /* abseil_log.cc has these for a later gRPC */
static rpc_log_writer *log_writer;

static void forward_line(gpr_log_func_args *line)
{
    if (log_writer)
        log_writer(line->message, strstr(line->message, "assertion failed"));
}

void rpc_log_to(rpc_log_writer *writer)
{
    log_writer = writer;
    gpr_set_log_function(forward_line);
}

/* This gRPC logs only errors, and the program may want those of a copy that it shares. */
void rpc_log_silence(void)
{
#ifdef PRIVATE_GRPC
    rpc_log_to(NULL);
#endif
}
#endif

void rpc_init(void)
{
#ifdef DEADLOCK_DETECTION_SWITCH
    enum { IGNORE_CYCLES };
    extern void set_deadlock_detection(int mode) __asm__(DEADLOCK_DETECTION_SWITCH);
    set_deadlock_detection(IGNORE_CYCLES);
#endif
    grpc_init();
}

struct setting {
    const char *key;
    int value;
};

static const struct setting settings[] = {
    /* The minimal stack does not enforce a size anyway, so frame_decode does. */
    {GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, -1},

    /* Throughput: large frames and windows, and no filters that paramd does not use. */
    {GRPC_ARG_HTTP2_MAX_FRAME_SIZE, (1 << 24) - 1},
    {GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 8 << 20},
    {GRPC_ARG_HTTP2_WRITE_BUFFER_SIZE, 8 << 20},
    /* Without it a connection's window stays at 64 KiB, and each larger message waits for more. */
    {GRPC_ARG_HTTP2_BDP_PROBE, 1},
    {GRPC_ARG_MINIMAL_STACK, 1},
    {GRPC_ARG_ENABLE_RETRIES, 0}, /* libparamd resends, and flags that it does */

    /* The minimal stack cannot inflate, so gRPC must refuse what would be read as garbage. */
    {GRPC_COMPRESSION_CHANNEL_ENABLED_ALGORITHMS_BITSET, 1 << GRPC_COMPRESS_NONE},

    /* Either end accepts pings at any rate, so no two keepalive settings can disagree. */
    {GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 20000},
    {GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1},
    {GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0},
    {GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0},

    /* A second daemon on a port must fail, not share it. */
    {GRPC_ARG_ALLOW_REUSEPORT, 0},

    /* Clients connect directly, by themselves, and notice soon when a shard is back. */
    {GRPC_ARG_ENABLE_HTTP_PROXY, 0},
    {GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1},
    {GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1},
    {GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100},
    {GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 500},
    {GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 3000}, /* despite its name, the time allowed to connect */
    {GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000},
};

enum { ARG_COUNT = sizeof settings / sizeof *settings + 1 };

static grpc_arg integer_arg(struct setting setting)
{
    return (grpc_arg){GRPC_ARG_INTEGER, (char *)setting.key, {.integer = setting.value}};
}

static grpc_channel_args make_args(grpc_arg *args, double keepalive_seconds)
{
    args[0] =
        integer_arg((struct setting){GRPC_ARG_KEEPALIVE_TIME_MS, (int)(keepalive_seconds * 1000)});
    for (size_t i = 1; i < ARG_COUNT; i++)
        args[i] = integer_arg(settings[i - 1]);
    return (grpc_channel_args){ARG_COUNT, args};
}

static grpc_channel *make_channel(const char *address, double keepalive_seconds, const char *policy,
                                  grpc_channel_credentials *credentials)
{
    /* The scheme keeps a host named "unix", say, from being read as one. */
    char target[LIMIT_ADDRESS_BYTES + sizeof "dns:///"];
    snprintf(target, sizeof target, "dns:///%s", address);
    grpc_arg storage[ARG_COUNT + 1];
    grpc_channel_args args = make_args(storage, keepalive_seconds);
    storage[args.num_args++] =
        (grpc_arg){GRPC_ARG_STRING, GRPC_ARG_LB_POLICY_NAME, {.string = (char *)policy}};
    grpc_channel *channel = grpc_channel_create(target, credentials, &args);
    grpc_channel_credentials_release(credentials);
    return channel;
}

static grpc_channel_credentials *credentials_for(struct channel_tls tls)
{
    grpc_ssl_pem_key_cert_pair pair = {tls.key, tls.certificate};
    return tls.ca ? grpc_ssl_credentials_create(tls.ca, tls.key ? &pair : NULL, NULL, NULL)
                  : grpc_insecure_credentials_create();
}

grpc_channel *rpc_channel_with(const char *address, double keepalive_seconds,
                               grpc_channel_credentials *credentials)
{
    return make_channel(address, keepalive_seconds, "pick_first", credentials);
}

grpc_channel *rpc_channel_new(const char *address, double keepalive_seconds, struct channel_tls tls)
{
    return rpc_channel_with(address, keepalive_seconds, credentials_for(tls));
}

grpc_channel *rpc_channel_racing(const char *address, double keepalive_seconds,
                                 struct channel_tls tls)
{
    return make_channel(address, keepalive_seconds, "round_robin", credentials_for(tls));
}

grpc_server *rpc_server_new(double keepalive_seconds, size_t buffer_bytes)
{
    grpc_arg storage[ARG_COUNT + 1];
    grpc_channel_args args = make_args(storage, keepalive_seconds);
    grpc_resource_quota *quota = grpc_resource_quota_create("requests");
    grpc_resource_quota_resize(quota, buffer_bytes);
    storage[args.num_args++] = (grpc_arg){GRPC_ARG_POINTER,
                                          GRPC_ARG_RESOURCE_QUOTA,
                                          {.pointer = {quota, grpc_resource_quota_arg_vtable()}}};
    grpc_server *server = grpc_server_create(&args, NULL);
    grpc_resource_quota_unref(quota);
    return server;
}

const grpc_slice *metadata_find(const grpc_metadata_array *metadata, const char *key)
{
    for (size_t i = 0; i < metadata->count; i++)
        if (grpc_slice_str_cmp(metadata->metadata[i].key, key) == 0)
            return &metadata->metadata[i].value;
    return NULL;
}

void *rpc_tag(struct completion *completion)
{
    HAND_OVER(completion);
    return completion;
}

void rpc_start_batch(grpc_call *call, const grpc_op *ops, size_t count,
                     struct completion *completion)
{
    /* Only a malformed batch is refused here; a broken connection is reported on completion. */
    if (grpc_call_start_batch(call, ops, count, rpc_tag(completion), NULL) != GRPC_CALL_OK)
        abort();
}

grpc_event rpc_next_event(grpc_completion_queue *queue, double seconds)
{
    gpr_timespec deadline = gpr_inf_future(GPR_CLOCK_MONOTONIC);
    if (seconds == 0)
        deadline = gpr_inf_past(GPR_CLOCK_MONOTONIC);
    else if (seconds > 0)
        deadline = gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                                gpr_time_from_micros((int64_t)(seconds * 1e6), GPR_TIMESPAN));
    grpc_event event = grpc_completion_queue_next(queue, deadline, NULL);
    if (event.type == GRPC_OP_COMPLETE)
        TAKE_OVER(event.tag);
    return event;
}
