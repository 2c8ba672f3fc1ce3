#include "client/lib/transport/switching.h"

#include <math.h>

#include "common/clock.h"

/* A removed shard's primary ends the stream itself, unless it has been lost. */
static const double LAST_REPLIES_SECONDS = 1;

/*
 * Replies that are on their way are worth waiting for, or a pull would be made again after a later
 * push. What is then left in doubt is put to shard 0, which has the removed shard's resend window.
 */
static void dissolve(struct link_context *context, struct link *link)
{
    struct pending_calls *pending = &context->pending;
    double ends = fmax(link->heard_at, context->epoch_heard_at) + LAST_REPLIES_SECONDS;
    if (link->stream == STREAM_READY && link->unsent != TAILQ_FIRST(&link->messages) &&
        clock_now() < ends) {
        pending_wake_by(pending, ends);
        return;
    }
    link_close(link);
    for (struct message *message; (message = TAILQ_FIRST(&link->messages));) {
        bool asks = message->in_doubt && operations[message->operation].changes;
        link_displace(link, message, asks);
        if (!asks)
            continue;
        message->alias = inherited_client(context->client_id, link->shard, link->life);
        pending_renumber(pending, message);
        link_enqueue(&context->links[0], message);
    }
}

static bool is_drained(const struct link *link)
{
    const struct message *message;
    TAILQ_FOREACH(message, &link->messages, queue)
        if (message_goes_by_map(message))
            return false;
    return true;
}

static void fail_displaced(struct pending_calls *pending, struct call *call,
                           const struct error *error)
{
    for (struct message *message = call->messages; message; message = message->next)
        if (message->is_displaced)
            pending_complete(pending, message, error);
}

/* The switch gave up waiting for it, since this client was silent for too long. */
static bool is_torn(const struct call *call)
{
    bool has_ended = false, is_unapplied = false;
    for (const struct message *message = call->messages; message; message = message->next) {
        if (!operations[message->operation].changes)
            continue;
        bool is_left = message->is_displaced && !message->in_doubt;
        is_unapplied |= is_left;
        has_ended |= !is_left;
    }
    return has_ended && is_unapplied;
}

/* Its displaced messages give way to those that its hook adds. */
static bool split_again(struct link_context *context, struct call *call, struct error *error)
{
    struct message **added = call->last;
    if (is_torn(call))
        return fail(error, ERROR_ABORTED,
                    "partitions were moved before it had reached every shard");
    if ((call->was_moved = !call->split_again))
        return fail(error, ERROR_ABORTED, "partitions were moved meanwhile; begin again");
    if (!call->split_again(context, call)) {
        *(call->last = added) = NULL;
        return fail_no_memory(error);
    }
    struct message *first = *added;
    *added = NULL;
    pending_replace(&context->pending, call, first);
    return true;
}

void switching_resume(struct link_context *context, struct call *call)
{
    struct message *message = call->messages;
    while (message && !message->is_displaced)
        message = message->next;
    if (!message)
        return;
    struct error error;
    if (context->losses.found && losses_stop_queued(&context->losses, call)) {
        fail_displaced(&context->pending, call, losses_attach(&context->losses, message));
        return;
    }
    if (call->map != context->cluster.map && !split_again(context, call, &error)) {
        fail_displaced(&context->pending, call, &error);
        return;
    }
    for (message = call->messages; message; message = message->next) {
        if (!message->is_displaced)
            continue;
        pending_renumber(&context->pending, message);
        link_enqueue(&context->links[message->shard], message);
    }
}

/* A new shard has taken shard 0's incarnation. A Hello tells the witness the new line of history.
 */
static void relink(struct link_context *context)
{
    uint32_t count = context->cluster.map->shard_count;
    for (size_t shard = 0; shard < context->link_count; shard++)
        link_check_recovery(&context->links[shard]);
    context->link_count = count;
    for (struct link *link = context->links; link < context->links + count; link++) {
        if (link_is_obsolete(link))
            link_begin_life(link, context->links[0].incarnation);
        link->wants_map |= link->stream == STREAM_READY;
    }
}

void switching_advance(struct link_context *context)
{
    if (!context_is_switching(context))
        return;
    bool is_ready = context->cluster.map->epoch >= context->heard_epoch;
    for (size_t shard = context->link_count; shard--;) { /* shard 0 last, since it may gain some */
        struct link *link = &context->links[shard];
        if (link_is_obsolete(link))
            dissolve(context, link);
        is_ready &= is_drained(link);
    }
    if (!is_ready)
        return;
    context->linked_epoch = context->heard_epoch;
    relink(context);
    for (struct call *call = TAILQ_FIRST(&context->pending.calls), *next; call; call = next) {
        next = TAILQ_NEXT(call, pending);
        switching_resume(context, call);
    }
}
