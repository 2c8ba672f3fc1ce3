#include "server/rpc/requester.h"

#include <grpc/support/alloc.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "server/base/log.h"
#include "server/rpc/audit.h"
#include "server/rpc/dispatch.h"

bool requester_identify(struct requester *requester, struct error *error)
{
    if (access_identify(requester->service->access, &requester->caller, error))
        return true;
    char *peer = grpc_call_get_peer(requester->grpc);
    log_warning("refused %s: %s", peer, error->message);
    gpr_free(peer);
    return false;
}

static void release_hold(struct requester *requester)
{
    if (--requester->holds == 0)
        requester->resume(requester);
}

static void on_woken(struct waiter *waiter)
{
    release_hold(CONTAINER_OF(waiter, struct requester, waiter));
}

static void on_reserved(struct reservation *reservation)
{
    release_hold(CONTAINER_OF(reservation, struct requester, reservation));
}

void requester_prepare_parking(struct requester *requester)
{
    requester->waiter.wake = on_woken;
    requester->reservation.wake = on_reserved;
    requester->holds = 2;
    requester->was_parked = requester->was_held = false;
}

void requester_park(struct requester *requester, bool is_held)
{
    requester->was_parked = !is_held;
    requester->was_held = is_held;
    release_hold(requester);
}

void requester_release_reply(struct requester *requester)
{
    request_memory_release(requester->service->request_memory, &requester->reservation);
}

/* Lets the log refer to a request's values, which spares copying them. */
struct request_loan {
    struct loan loan;
    struct arena arena;
    grpc_byte_buffer *received;
};

static void end_loan(struct loan *loan)
{
    struct request_loan *request = CONTAINER_OF(loan, struct request_loan, loan);
    arena_free(&request->arena);
    grpc_byte_buffer_destroy(request->received);
    free(request);
}

/* NULL if the log would copy them. */
static struct loan *new_loan(const struct service *service, size_t message_bytes)
{
    struct request_loan *request =
        service->node && message_bytes >= WIRE_REFER_FROM_BYTES ? malloc(sizeof *request) : NULL;
    if (!request)
        return NULL;
    *request = (struct request_loan){{1, end_loan}};
    return &request->loan;
}

struct exchange exchange_begin(struct requester *requester, bool is_on_stream, size_t message_bytes)
{
    struct waiter *waiter = requester->was_parked ? NULL : &requester->waiter;
    const struct caller *caller = &requester->caller;
    if (waiter && !requester->was_held)
        requester->arrived = clock_now();
    if (is_on_stream)
        requester->operation = OPERATION_COUNT;
    requester_prepare_parking(requester);
    return (struct exchange){requester->service,
                             .binding = is_on_stream ? &requester->binding : NULL,
                             .role = caller->role,
                             .scope = caller->scope.names[0] ? &caller->scope : NULL,
                             .message_bytes = message_bytes,
                             .loan = new_loan(requester->service, message_bytes),
                             .reservation = &requester->reservation,
                             .waiter = waiter,
                             .holder = &requester->waiter};
}

bool exchange_handle(struct requester *requester, struct exchange *exchange)
{
    struct news news;
    audit_begin(&news);
    bool handled = service_handle(exchange, requester->operation);
    audit_end(&news, &(struct asker){requester->grpc, &requester->caller,
                                     requester->service->access, requester->operation});
    return handled;
}

/* The members of a oneof share one pointer, so `hello` reaches whichever is set. */
static bool handle_member(struct requester *requester, struct exchange *exchange,
                          const Paramd__StreamRequest *request, Paramd__StreamReply *reply)
{
    for (enum operation_id id = 0; !request->base.n_unknown_fields && id < OPERATION_COUNT; id++) {
        if (operations[id].stream_field != request->request_case)
            continue;
        requester->operation = id;
        exchange->request = request->hello;
        if (!exchange_handle(requester, exchange))
            return false;
        reply->reply_case = (Paramd__StreamReply__ReplyCase)operations[id].stream_field;
        reply->hello = exchange->reply;
        return true;
    }
    return fail(&exchange->error, ERROR_UNSUPPORTED,
                "the message holds no request, or a field that this version of paramd lacks");
}

bool exchange_handle_enclosed(struct requester *requester, struct exchange *exchange,
                              const Paramd__StreamRequest *request, Paramd__StreamReply *reply)
{
    const struct service *service = requester->service;
    *reply = (Paramd__StreamReply)PARAMD__STREAM_REPLY__INIT;
    reply->id = request->id;
    reply->window_bytes = request_memory_window(service->request_memory);
    bool handled = handle_member(requester, exchange, request, reply);
    if (!handled) {
        reply->code = exchange->error.code;
        reply->passing = exchange->retryable;
        reply->restore = exchange->restore_id;
        reply->epoch = exchange->epoch;
        reply->applied = exchange->was_applied;
        reply->error = error_as_text(&exchange->error);
    }
    if (service->node)
        reply->map_stamp = service->node->duty.map_stamp;
    return handled;
}

void exchange_park(struct requester *requester, struct exchange *exchange)
{
    exchange_free(exchange);
    requester_park(requester, exchange->is_held);
}

/* `error` is NULL for success. */
static void record(const struct requester *requester, const struct error *error,
                   size_t request_bytes, size_t reply_bytes)
{
    const struct service *service = requester->service;
    struct answered_request answered = {requester->operation, error ? error->code : ERROR_NONE,
                                        request_bytes, reply_bytes,
                                        clock_now() - requester->arrived};
    metrics_count(service->metrics, &answered);
    service->traffic->requests++;
    service->traffic->bytes_received += answered.request_bytes;
    service->traffic->bytes_sent += answered.reply_bytes;
    if (!error)
        return;
    service->traffic->errors++;
    if (error->code == ERROR_EXHAUSTED || error->code == ERROR_FORBIDDEN)
        log_warning("refused a request: %s", error->message);
    else
        log_debug("refused %s: %s", operations[requester->operation].method + strlen(METHOD_PREFIX),
                  error->message);
}

void exchange_end(struct requester *requester, struct exchange *exchange, bool handled,
                  grpc_byte_buffer *received, size_t reply_bytes)
{
    if (requester->operation < OPERATION_COUNT && !exchange->ends_call)
        record(requester, handled ? NULL : &exchange->error, exchange->message_bytes, reply_bytes);
    if (exchange->loan) {
        struct request_loan *request = CONTAINER_OF(exchange->loan, struct request_loan, loan);
        request->arena = exchange->arena;
        request->received = received;
        exchange->arena = (struct arena){0};
    } else {
        grpc_byte_buffer_destroy(received);
    }
    exchange_free(exchange);
}
