#include "server/rpc/ring_stream.h"

#include <stdlib.h>
#include <unistd.h>

#include "common/random_id.h"
#include "common/spin.h"
#include "proto/rendezvous.h"
#include "server/base/log.h"
#include "server/rpc/ring_outbox.h"

/*
 * A record holds a power of two of rows, with their ids. Small ones let the two ends overlap soon,
 * and stay in cache. A GPU needs larger ones, and more in flight.
 */
enum { RECORD_BYTES = 9 << 15, LEAST_RECORD_BYTES = RECORD_BYTES / 4, RECORDS = 4, GPU_FACTOR = 2 };

/* Rings get smaller once one would take more than this part of what is left for them. */
enum { FAIR_SHARES = 8 };

/* After this long a stream gives up its thread, if another is waiting. */
static const double TURN_SECONDS = 0.001;

struct ring_stream {
    struct completion completion;
    struct loan loan; /* held by its serving, its lifeline, and each reply that waits */
    struct ring_pool *pool;
    struct requester requester;
    struct rings rings;
    struct ring_outbox outbox; /* its mutex also orders the threads that take turns at serving */
    struct device *pinned_by;  /* or NULL */

    uint64_t secret;  /* 0 once the client has shown it */
    bool has_request; /* that has been parked */
    struct payload request;
    struct spin spin;
    struct ring_stall stall;
};

/* What a step has come to. The first two are what it waits for. */
enum step_end { NEEDS_DATA = RING_DATA, NEEDS_ROOM = RING_ROOM, ADVANCED, PARKED, ENDED };

static struct request_memory *memory_of(struct rings *rings)
{
    return CONTAINER_OF(rings, struct ring_stream, rings)->requester.service->request_memory;
}

static bool claim_joined(struct rings *rings, size_t bytes)
{
    return request_memory_claim_joined(memory_of(rings), bytes);
}

static void give_back_joined(struct rings *rings, size_t bytes)
{
    memory_of(rings)->joined_bytes -= bytes;
}

static void requeue(struct ring_stream *stream, bool at_once)
{
    pthread_mutex_lock(&stream->outbox.mutex);
    ring_pool_requeue(stream->pool, stream->rings.socket, &stream->completion, at_once);
    pthread_mutex_unlock(&stream->outbox.mutex);
}

static void resume(struct requester *requester)
{
    requeue(CONTAINER_OF(requester, struct ring_stream, requester), true);
}

static void post(struct ring_stream *stream, uint64_t life)
{
    const struct node *node = stream->requester.service->node;
    ring_outbox_post(&stream->outbox, node ? node->duty.log : NULL, life);
}

static enum step_end end_with(struct ring_stream *stream, const struct error *error,
                              bool is_refusal)
{
    rings_write_end(&stream->rings, error, is_refusal);
    post(stream, 0);
    return ENDED;
}

/* A GPU may still be reading the requests, so it is waited for only once in half a ring. */
static void release_requests(struct ring_stream *stream)
{
    struct rings *rings = &stream->rings;
    struct device *device = stream->pinned_by;
    if (device && rings->read - rings->released < rings->size.ring_bytes / 2)
        return;
    if (device)
        device->await_passes(device);
    rings_release(rings);
}

/*
 * The client can change values after they have been checked. That spoils only variables that it may
 * write, if they go straight into those. A log, a standby or a later step must get what was
 * checked.
 */
static bool may_stay_in_ring(const struct exchange *exchange, const Paramd__StreamRequest *request)
{
    Paramd__StreamRequest__RequestCase kind = request->request_case;
    return !exchange->service->node &&
           (kind == PARAMD__STREAM_REQUEST__REQUEST_WRITE ||
            kind == PARAMD__STREAM_REQUEST__REQUEST_MEASURE ||
            (kind == PARAMD__STREAM_REQUEST__REQUEST_PUSH && !request->push->staged));
}

static bool copy_input(struct exchange *exchange)
{
    size_t bytes = exchange->input.size;
    struct iovec *copy = arena_array(&exchange->arena, 1, sizeof *copy);
    if (!copy || !(copy->iov_base = arena_array(&exchange->arena, bytes, 1)))
        return false;
    payload_read(&exchange->input, copy->iov_base, copy->iov_len = bytes);
    exchange->input = (struct payload){copy, 0, bytes};
    return true;
}

/* Takes over the output. Gives the reply's bytes, or 0 if memory has run out. */
static size_t write_reply(struct rings *rings, const Paramd__StreamReply *reply,
                          const struct exchange *exchange)
{
    struct iovec output = {exchange->output, exchange->output_bytes};
    size_t head_bytes = frame_head_size(&reply->base, output.iov_len);
    void *place = rings_head_space(rings, head_bytes, output.iov_len);
    void *head = place ? place : malloc(head_bytes);
    if (head)
        frame_write_head(&reply->base, output.iov_len, head);
    if (head && !place) {
        rings_begin_long(rings, (struct iovec){head, head_bytes}, output);
        rings_write_part(rings);
        return head_bytes + output.iov_len;
    }
    if (output.iov_base != exchange->space.iov_base) {
        if (head && output.iov_len)
            memcpy(exchange->space.iov_base, output.iov_base, output.iov_len);
        free(output.iov_base);
    }
    if (!head)
        return 0;
    rings_write(rings, head_bytes, output.iov_len);
    return head_bytes + output.iov_len;
}

static enum step_end answer(struct ring_stream *stream)
{
    struct requester *requester = &stream->requester;
    if (!requester->was_parked) /* the barrier may have held it after it had waited for memory */
        requester_release_reply(requester);
    struct exchange exchange = exchange_begin(requester, true, stream->request.size);
    exchange.space = rings_payload_space(&stream->rings);
    const Paramd__StreamRequest *request =
        frame_parse(stream->request, &paramd__stream_request__descriptor, &exchange.arena,
                    &exchange.input, &exchange.error);
    if (request && exchange.input.size && !may_stay_in_ring(&exchange, request) &&
        !copy_input(&exchange))
        exchange.ends_call = !fail_no_memory(&exchange.error);
    Paramd__StreamReply reply;
    bool handled = request && !exchange.ends_call &&
                   exchange_handle_enclosed(requester, &exchange, request, &reply);
    if (exchange.parked) {
        exchange_park(requester, &exchange);
        return PARKED;
    }
    size_t reply_bytes = 0;
    if (request && !exchange.ends_call &&
        !(reply_bytes = write_reply(&stream->rings, &reply, &exchange)))
        exchange.ends_call = !fail_no_memory(&exchange.error);
    exchange_end(requester, &exchange, handled, NULL, reply_bytes);
    if (!reply_bytes)
        return end_with(stream, &exchange.error, !request);
    stream->has_request = false;
    rings_finish_message(&stream->rings);
    release_requests(stream);
    post(stream, exchange.log_life);
    return ADVANCED;
}

/* A request is taken only when its reply has room, so that rows are gathered straight into it. */
static enum step_end take_step(struct ring_stream *stream)
{
    struct rings *rings = &stream->rings;
    struct error error;
    if (!stream->has_request && !rings_are_mid_message(rings))
        requester_release_reply(&stream->requester);
    if (!stream->has_request && !rings_have_room(rings))
        return NEEDS_ROOM;
    if (rings_are_mid_message(rings)) {
        rings_write_part(rings);
        post(stream, 0);
        return ADVANCED;
    }
    enum ring_reading got =
        stream->has_request ? RING_GOT_MESSAGE : rings_read(rings, &stream->request, &error);
    if (got == RING_GOT_NOTHING)
        return NEEDS_DATA;
    spin_end(&stream->spin);
    if (stream->secret && rings->control->secret != stream->secret) {
        ring_outbox_cut(&stream->outbox);
        return ENDED;
    }
    stream->secret = 0;
    stream->stall.since = 0;
    if (got == RING_GOT_PART) {
        release_requests(stream);
        return ADVANCED;
    }
    if (got != RING_GOT_MESSAGE || !requester_identify(&stream->requester, &error))
        return end_with(stream, &error, got != RING_GOT_END);
    stream->has_request = true;
    return answer(stream);
}

/* False if it has gone to sleep. */
static bool wait_for(struct ring_stream *stream, unsigned wanted)
{
    while (spin_goes_on(&stream->spin) && !ring_pool_is_behind(stream->pool)) {
        if (rings_have(&stream->rings, wanted))
            return true;
        spin_yield(&stream->spin);
    }
    if (!rings_await(&stream->rings, wanted))
        return true;
    if (stream->rings.joined_bytes)
        ring_pool_begin_stall(stream->pool, &stream->stall, stream->rings.socket);
    requeue(stream, false);
    return false;
}

static void end_serving(struct ring_stream *stream)
{
    struct requester *requester = &stream->requester;
    service_hang_up(requester->service, &requester->binding);
    requester_release_reply(requester);
    rings_finish_message(&stream->rings);
    if (stream->pinned_by)
        stream->pinned_by->unpin(stream->pinned_by, stream->rings.control);
    grpc_call_unref(requester->grpc);
    loan_release(&stream->loan);
}

static void serve(struct completion *completion, bool ok)
{
    struct ring_stream *stream = CONTAINER_OF(completion, struct ring_stream, completion);
    pthread_mutex_lock(&stream->outbox.mutex); /* the last thread has let go of it after this */
    pthread_mutex_unlock(&stream->outbox.mutex);
    ring_pool_end_stall(stream->pool, &stream->stall);
    ok = rings_hear(&stream->rings);
    for (double turn_ends = clock_now() + TURN_SECONDS; ok && !stream->outbox.is_cut;) {
        rings_stop_awaiting(&stream->rings);
        enum step_end step = take_step(stream);
        if (step == ENDED)
            break;
        if (step == PARKED || (step != ADVANCED && !wait_for(stream, step)))
            return;
        pollers_note_progress();
        if (clock_now() > turn_ends && ring_pool_is_behind(stream->pool)) {
            requeue(stream, true);
            return;
        }
    }
    end_serving(stream);
}

static void free_stream(struct loan *loan)
{
    struct ring_stream *stream = CONTAINER_OF(loan, struct ring_stream, loan);
    memory_of(&stream->rings)->ring_bytes -= ring_memory_bytes(stream->rings.size);
    rings_close(&stream->rings);
    ring_pool_remove(stream->pool, stream->rings.socket);
    free(stream);
}

void ring_stream_abandon(struct ring_stream *stream)
{
    ring_outbox_cut(&stream->outbox);
    loan_release(&stream->loan);
}

static bool check_invitation(const struct service *service,
                             const Paramd__RingInvitation *invitation, struct error *error)
{
    struct host_name host;
    if (service->settings->tcp_only)
        return fail(error, ERROR_UNSUPPORTED, "it has the setting tcp-only");
    struct address own;
    if (!address_parse(service->address, false, &own, error))
        return false;
    if (invitation->port != own.port) /* whoever put it there may rely on it */
        return fail(error, ERROR_UNSUPPORTED, "it is reached through a proxy");
    return rendezvous_host(&host, error) &&
           (strcmp(host.text, invitation->host) == 0 ||
            fail(error, ERROR_UNSUPPORTED,
                 "it is on another host, or in another network namespace"));
}

static bool claim_memory(const struct service *service, struct ring_size *size, struct error *error)
{
    size_t factor = service->shard->store.config.device->pin ? GPU_FACTOR : 1;
    *size = (struct ring_size){factor * RECORDS * factor * RECORD_BYTES, factor * RECORD_BYTES};
    uint64_t fair = request_memory_left_for_rings(service->request_memory) / FAIR_SHARES;
    while (size->record_bytes > LEAST_RECORD_BYTES && ring_memory_bytes(*size) > fair)
        *size = (struct ring_size){size->ring_bytes / 2, size->record_bytes / 2};
    if (request_memory_claim_rings(service->request_memory, ring_memory_bytes(*size)))
        return true;
    log_info("a client on this host stays on TCP, since request-memory has no room for more rings");
    return fail(error, ERROR_EXHAUSTED, "its request-memory has no room for more rings");
}

/* If it fails, the rings are closed again. */
static bool share_memory(struct rings *rings, struct ring_size size, uint64_t name, uint64_t proof,
                         struct error *error)
{
    int memory = ring_memory_new(size, error);
    if (memory < 0)
        return false;
    bool ok = rings_open(rings, memory, size, RING_SHARD, error) && rings_await(rings, RING_DATA) &&
              (rings->socket = rendezvous_call(name, proof, memory, error)) >= 0;
    close(memory);
    if (!ok)
        rings_close(rings);
    return ok;
}

/* The mutex keeps it from being served before it is whole. */
static bool start(struct ring_stream *stream, struct error *error)
{
    struct rings *rings = &stream->rings;
    struct device *device = stream->requester.service->shard->store.config.device;
    pthread_mutex_lock(&stream->outbox.mutex);
    bool ok = ring_pool_add(stream->pool, rings->socket, &stream->completion, error);
    if (ok) {
        rings->claim = claim_joined;
        rings->give_back = give_back_joined;
        grpc_call_ref(stream->requester.grpc);
        if (device->pin && !stream->requester.service->node &&
            device->pin(device, rings->control, ring_shared_bytes(rings->size)))
            stream->pinned_by = device;
    } else {
        close(rings->socket);
        rings_close(rings);
    }
    pthread_mutex_unlock(&stream->outbox.mutex);
    return ok;
}

struct ring_stream *ring_stream_offer(struct ring_pool *pool, const struct requester *lifeline,
                                      const Paramd__RingInvitation *invitation,
                                      Paramd__RingOffer *offer, struct error *error)
{
    const struct service *service = lifeline->service;
    struct ring_size size;
    if (!check_invitation(service, invitation, error) || !claim_memory(service, &size, error))
        return NULL;
    uint64_t proof = random_id(), secret = random_id();
    struct ring_stream *stream = malloc(sizeof *stream);
    if (stream)
        *stream = (struct ring_stream){
            {serve},
            {2, free_stream},
            pool,
            {service, resume, lifeline->grpc, lifeline->caller},
            .outbox = {PTHREAD_MUTEX_INITIALIZER, &stream->rings, &stream->loan},
            .secret = secret};
    if (!(stream || fail_no_memory(error)) ||
        !share_memory(&stream->rings, size, invitation->socket, proof, error) ||
        !start(stream, error)) {
        service->request_memory->ring_bytes -= ring_memory_bytes(size);
        free(stream);
        return NULL;
    }
    offer->proof = proof;
    offer->secret = secret;
    offer->ring_bytes = (uint32_t)size.ring_bytes;
    offer->record_bytes = (uint32_t)size.record_bytes;
    return stream;
}
