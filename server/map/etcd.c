#include "server/map/etcd.h"

#include <grpc/byte_buffer.h>
#include <grpc/support/time.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/random_id.h"
#include "proto/frame.h"
#include "proto/grpc_setup.h"
#include "proto/secrets.h"

/* A call that waits out the election of etcd's leader takes seconds longer than tries this short.
 */
static const double FIRST_DEADLINE_SECONDS = 0.3, LONGEST_DEADLINE_SECONDS = 2.5;
static const double NO_KEEPALIVE_SECONDS = 86400; /* etcd hangs up on those who ping */

#define AUTHENTICATE "/etcdserverpb.Auth/Authenticate"

struct etcd {
    const struct etcd_settings *settings;
    pthread_mutex_t mutex;
    unsigned endpoint;
    grpc_channel *channel; /* NULL after a failure */
    unsigned generation;   /* of that */
    double deadline_seconds;
    bool is_logged_in;
    grpc_slice token;
};

struct secrets {
    struct channel_tls tls;
    char *password;
};

static bool read_secrets(const struct etcd_settings *settings, struct arena *arena,
                         struct secrets *out, struct error *error)
{
    struct identity identity = {0};
    *out = (struct secrets){0};
    if (settings->ca[0] && !(out->tls.ca = authority_read(settings->ca, arena, error)))
        return fail_within(error, "etcd-ca");
    if (settings->cert[0] && !identity_read(settings->cert, settings->key, arena, &identity, error))
        return fail_within(error, "etcd-cert");
    out->tls.certificate = identity.certificate;
    out->tls.key = identity.key;
    if (!settings->user[0])
        return true;
    if (!(out->password = secret_read(settings->password_file, arena, error)))
        return fail_within(error, "etcd-password-file");
    out->password[strcspn(out->password, "\r\n")] = '\0';
    return true;
}

bool etcd_check(const struct etcd_settings *settings, struct error *error)
{
    struct arena arena = {0};
    bool ok = read_secrets(settings, &arena, &(struct secrets){0}, error);
    arena_free(&arena);
    return ok;
}

struct etcd *etcd_open(const struct etcd_settings *settings)
{
    struct etcd *etcd = malloc(sizeof *etcd);
    if (etcd)
        *etcd = (struct etcd){
            settings, PTHREAD_MUTEX_INITIALIZER, (unsigned)(random_id() % settings->count),
            .deadline_seconds = FIRST_DEADLINE_SECONDS, .token = grpc_empty_slice()};
    return etcd;
}

void etcd_close(struct etcd *etcd)
{
    if (!etcd)
        return;
    if (etcd->channel)
        grpc_channel_destroy(etcd->channel);
    grpc_slice_unref(etcd->token);
    free(etcd);
}

struct exchange {
    const char *method;
    const ProtobufCMessage *request;
    const ProtobufCMessageDescriptor *reply_type;
    struct arena *arena;
    void *reply;

    grpc_completion_queue *queue;
    grpc_metadata token;
    unsigned generation, endpoint;
    double seconds;
};

/* The files are read for each connection, so new ones are taken up. It needs the mutex. */
static grpc_call *begin_call(struct etcd *etcd, struct exchange *exchange, struct error *error)
{
    struct secrets secrets;
    if (!etcd->channel && !read_secrets(etcd->settings, exchange->arena, &secrets, error))
        return NULL;
    if (!etcd->channel)
        etcd->channel = rpc_channel_new(etcd->settings->endpoints[etcd->endpoint],
                                        NO_KEEPALIVE_SECONDS, secrets.tls);
    bool logs_in = strcmp(exchange->method, AUTHENTICATE) == 0; /* which is slow by design */
    exchange->seconds = logs_in ? LONGEST_DEADLINE_SECONDS : etcd->deadline_seconds;
    exchange->generation = etcd->generation;
    exchange->endpoint = etcd->endpoint;
    exchange->token = (grpc_metadata){grpc_slice_from_static_string("token"),
                                      logs_in ? grpc_empty_slice() : grpc_slice_ref(etcd->token)};
    return grpc_channel_create_call(
        etcd->channel, NULL, GRPC_PROPAGATE_DEFAULTS, exchange->queue,
        grpc_slice_from_static_string(exchange->method), NULL,
        gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                     gpr_time_from_millis((int64_t)(exchange->seconds * 1000), GPR_TIMESPAN)),
        NULL);
}

static bool run_call(grpc_call *call, struct exchange *exchange, struct error *error)
{
    grpc_byte_buffer *request = frame_encode(exchange->request, NULL, 0), *reply = NULL;
    grpc_metadata_array headers = {0}, trailers = {0};
    grpc_status_code status = GRPC_STATUS_OK;
    grpc_slice text = grpc_empty_slice();
    grpc_op ops[] = {
        {GRPC_OP_SEND_INITIAL_METADATA,
         .data.send_initial_metadata = {!GRPC_SLICE_IS_EMPTY(exchange->token.value),
                                        &exchange->token}},
        {GRPC_OP_SEND_MESSAGE, .data.send_message = {request}},
        {GRPC_OP_SEND_CLOSE_FROM_CLIENT},
        {GRPC_OP_RECV_INITIAL_METADATA, .data.recv_initial_metadata = {&headers}},
        {GRPC_OP_RECV_MESSAGE, .data.recv_message = {&reply}},
        {GRPC_OP_RECV_STATUS_ON_CLIENT, .data.recv_status_on_client = {&trailers, &status, &text}}};
    rpc_start_batch(call, ops, sizeof ops / sizeof *ops, &(struct completion){0});
    /* gRPC's minimal stack only tells the other end of a deadline. */
    if (rpc_next_event(exchange->queue, exchange->seconds).type != GRPC_OP_COMPLETE) {
        grpc_call_cancel_with_status(call, GRPC_STATUS_DEADLINE_EXCEEDED, "no answer", NULL);
        rpc_next_event(exchange->queue, -1);
    }
    if (reply)
        exchange->reply =
            frame_decode(reply, exchange->reply_type, exchange->arena, &(struct payload){0}, error);
    else
        error_set(error, status ? (enum error_code)status : ERROR_UNAVAILABLE, "%.*s",
                  (int)GRPC_SLICE_LENGTH(text), GRPC_SLICE_START_PTR(text));
    grpc_slice_unref(text);
    grpc_slice_unref(exchange->token.value);
    grpc_metadata_array_destroy(&headers);
    grpc_metadata_array_destroy(&trailers);
    grpc_byte_buffer_destroy(request);
    grpc_byte_buffer_destroy(reply);
    grpc_call_unref(call);
    return exchange->reply;
}

/* A new channel also spares gRPC's wait before it connects or looks a name up again. */
static void move_on(struct etcd *etcd, const struct exchange *failed, enum error_code code)
{
    if (failed->generation != etcd->generation)
        return;
    grpc_channel_destroy(etcd->channel);
    etcd->channel = NULL;
    etcd->generation++;
    etcd->endpoint = (etcd->endpoint + 1) % etcd->settings->count;
    if (code == ERROR_TIMEOUT)
        etcd->deadline_seconds = fmin(etcd->deadline_seconds * 1.3, LONGEST_DEADLINE_SECONDS);
}

static bool is_refusal(enum error_code code)
{
    return code == ERROR_INVALID || code == ERROR_FORBIDDEN || code == ERROR_UNAUTHENTICATED ||
           code == ERROR_NOT_FOUND || code == ERROR_MISMATCH;
}

static bool call_once(struct etcd *etcd, struct exchange *exchange, struct error *error)
{
    exchange->queue = grpc_completion_queue_create_for_next(NULL);
    pthread_mutex_lock(&etcd->mutex);
    grpc_call *call = begin_call(etcd, exchange, error);
    pthread_mutex_unlock(&etcd->mutex);
    bool ok = call && run_call(call, exchange, error);
    grpc_completion_queue_shutdown(exchange->queue);
    grpc_completion_queue_destroy(exchange->queue);
    pthread_mutex_lock(&etcd->mutex);
    if (ok)
        etcd->deadline_seconds = fmax(etcd->deadline_seconds * 0.9, FIRST_DEADLINE_SECONDS);
    else if (call && !is_refusal(error->code))
        move_on(etcd, exchange, error->code);
    pthread_mutex_unlock(&etcd->mutex);
    return ok || fail_within(error, "etcd at %s", etcd->settings->endpoints[exchange->endpoint]);
}

/* An etcd that has authentication turned off says so, and then needs no token. */
static bool log_in(struct etcd *etcd, struct arena *arena, struct error *error)
{
    struct secrets secrets;
    if (!read_secrets(etcd->settings, arena, &secrets, error))
        return false;
    Etcd__AuthenticateRequest request = ETCD__AUTHENTICATE_REQUEST__INIT;
    request.name = (char *)etcd->settings->user;
    request.password = secrets.password;
    struct exchange exchange = {AUTHENTICATE, &request.base,
                                &etcd__authenticate_response__descriptor, arena};
    if (!call_once(etcd, &exchange, error) && error->code != ERROR_MISMATCH)
        return false;
    const Etcd__AuthenticateResponse *reply = exchange.reply;
    pthread_mutex_lock(&etcd->mutex);
    grpc_slice_unref(etcd->token);
    etcd->token = grpc_slice_from_copied_string(reply ? reply->token : "");
    etcd->is_logged_in = true;
    pthread_mutex_unlock(&etcd->mutex);
    return true;
}

static bool call_as_user(struct etcd *etcd, struct exchange *exchange, struct error *error)
{
    bool has_user = etcd->settings->user[0];
    pthread_mutex_lock(&etcd->mutex);
    bool may_try = etcd->is_logged_in || !has_user;
    pthread_mutex_unlock(&etcd->mutex);
    if (may_try && call_once(etcd, exchange, error))
        return true;
    bool lacks_token =
        !may_try || error->code == ERROR_UNAUTHENTICATED || error->code == ERROR_INVALID;
    return has_user && lacks_token && log_in(etcd, exchange->arena, error) &&
           call_once(etcd, exchange, error);
}

/* Every request of paramd's may be repeated, so it goes to each member in turn. */
static void *call_etcd(struct etcd *etcd, struct exchange exchange, struct error *error)
{
    for (unsigned tries = etcd->settings->count; !call_as_user(etcd, &exchange, error);) {
        if (is_refusal(error->code) && error->code != ERROR_NOT_FOUND)
            error->code = ERROR_FORBIDDEN;
        if (is_refusal(error->code) || !--tries)
            return NULL;
    }
    return exchange.reply;
}

const Etcd__RangeResponse *etcd_range(struct etcd *etcd, const char *prefix, int64_t changed_since,
                                      struct arena *arena, struct error *error)
{
    size_t length = strlen(prefix);
    uint8_t *end = arena_copy(arena, prefix, length, 1);
    if (!end) {
        (void)fail_no_memory(error);
        return NULL;
    }
    end[length - 1]++;
    Etcd__RangeRequest request = ETCD__RANGE_REQUEST__INIT;
    request.key = (ProtobufCBinaryData){length, (uint8_t *)prefix};
    request.range_end = (ProtobufCBinaryData){length, end};
    request.keys_only = changed_since != 0;
    request.min_mod_revision = changed_since;
    const Etcd__RangeResponse *reply =
        call_etcd(etcd,
                  (struct exchange){"/etcdserverpb.KV/Range", &request.base,
                                    &etcd__range_response__descriptor, arena},
                  error);
    return !reply || reply->header || fail(error, ERROR_INTERNAL, "etcd's reply has no header")
               ? reply
               : NULL;
}

bool etcd_write(struct etcd *etcd, struct etcd_write write, struct error *error)
{
    Etcd__Compare compare = ETCD__COMPARE__INIT;
    Etcd__PutRequest put = ETCD__PUT_REQUEST__INIT;
    Etcd__DeleteRangeRequest remove = ETCD__DELETE_RANGE_REQUEST__INIT;
    compare.key = put.key = remove.key = (char *)write.key;
    compare.expected_case = ETCD__COMPARE__EXPECTED_VERSION;
    if (write.expected && write.expected[0]) {
        compare.target = ETCD__COMPARE__TARGET__VALUE;
        compare.expected_case = ETCD__COMPARE__EXPECTED_VALUE;
        compare.value = (char *)write.expected;
    }
    put.value = (char *)write.value;
    put.lease = write.lease;
    Etcd__RequestOp operation = ETCD__REQUEST_OP__INIT;
    operation.request_case =
        write.value ? ETCD__REQUEST_OP__REQUEST_PUT : ETCD__REQUEST_OP__REQUEST_REMOVE;
    if (write.value)
        operation.put = &put;
    else
        operation.remove = &remove;
    Etcd__TxnRequest request = ETCD__TXN_REQUEST__INIT;
    request.compare = write.expected ? &compare : NULL;
    request.success = &operation;
    struct arena arena = {0};
    const Etcd__TxnResponse *reply =
        call_etcd(etcd,
                  (struct exchange){"/etcdserverpb.KV/Txn", &request.base,
                                    &etcd__txn_response__descriptor, &arena},
                  error);
    bool ok = reply && (reply->succeeded ||
                        fail(error, ERROR_CONFLICT, "%s in etcd has changed meanwhile", write.key));
    arena_free(&arena);
    return ok;
}

bool etcd_keep_lease(struct etcd *etcd, int64_t *lease, int seconds, struct error *error)
{
    struct arena arena = {0};
    Etcd__LeaseKeepAliveRequest renewal = ETCD__LEASE_KEEP_ALIVE_REQUEST__INIT;
    renewal.id = *lease;
    struct exchange exchange = {"/etcdserverpb.Lease/LeaseKeepAlive", &renewal.base,
                                &etcd__lease_response__descriptor, &arena};
    const Etcd__LeaseResponse *reply = *lease ? call_etcd(etcd, exchange, error) : NULL;
    if (!*lease || (reply && reply->ttl <= 0)) {
        Etcd__LeaseGrantRequest grant = ETCD__LEASE_GRANT_REQUEST__INIT;
        grant.ttl = seconds;
        exchange.method = "/etcdserverpb.Lease/LeaseGrant";
        exchange.request = &grant.base;
        reply = call_etcd(etcd, exchange, error);
        *lease = reply ? reply->id : 0;
    }
    bool ok = reply;
    arena_free(&arena);
    return ok;
}
