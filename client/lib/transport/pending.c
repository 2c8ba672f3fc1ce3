#include "client/lib/transport/pending.h"

#include <math.h>
#include <string.h>

#include "common/clock.h"

/* One node that refuses the token may be the one whose settings are wrong. */
static const double SECOND_OPINION_SECONDS = 1;

void pending_init(struct pending_calls *pending)
{
    *pending = (struct pending_calls){.next_timer = INFINITY};
    TAILQ_INIT(&pending->calls);
    TAILQ_INIT(&pending->changes);
    clock_cond_init(&pending->progress);
}

/* By these counts a switch tells whether a call has reached all of its shards. */
static void count_changes(struct call *call, struct message *first)
{
    uint32_t chunks[LIMIT_SHARDS];
    memset(chunks, 0, call->map->shard_count * sizeof *chunks);
    call->changed_shards = 0;
    for (const struct message *message = first; message; message = message->next)
        if (operations[message->operation].changes)
            call->changed_shards += !chunks[message->shard]++;
    for (struct message *message = first; call->changed_shards && message; message = message->next)
        message->call_chunks = chunks[message->shard];
}

void pending_renumber(struct pending_calls *pending, struct message *message)
{
    message->id = ++pending->last_message_id;
}

void pending_add(struct pending_calls *pending, struct call *call)
{
    for (struct message *message = call->messages; message; message = message->next) {
        pending_renumber(pending, message);
        call->unanswered++;
    }
    count_changes(call, call->messages);
    call->sequence = ++pending->last_sequence;
    TAILQ_INSERT_TAIL(&pending->calls, call, pending);
    if ((call->changes = call->changed_shards))
        TAILQ_INSERT_TAIL(&pending->changes, call, changing);
    pending->count++;
    pending->background_count += call->background;
    pending_wake_by(pending, call->deadline.at);
}

static void end_call(struct pending_calls *pending, struct call *call)
{
    TAILQ_REMOVE(&pending->calls, call, pending);
    if (call->changes)
        TAILQ_REMOVE(&pending->changes, call, changing);
    if (call->changes && pending->awaits_change) {
        pending->awaits_change = false;
        pending_wake_by(pending, clock_now());
    }
    pending->count--;
    pending->background_count -= call->background;
    pthread_cond_broadcast(&pending->progress);
}

void pending_replace(struct pending_calls *pending, struct call *call, struct message *added)
{
    for (call->last = &call->messages; *call->last;) {
        call->unanswered -= (*call->last)->is_displaced;
        if ((*call->last)->is_displaced)
            *call->last = (*call->last)->next;
        else
            call->last = &(*call->last)->next;
    }
    for (*call->last = added; *call->last; call->last = &(*call->last)->next) {
        (*call->last)->is_displaced = true;
        call->unanswered++;
    }
    count_changes(call, added);
    if (!call->unanswered)
        end_call(pending, call);
}

void pending_complete(struct pending_calls *pending, struct message *message,
                      const struct error *error)
{
    struct call *call = message->call;
    message->ended_at = clock_now();
    message->is_displaced = false;
    if (error)
        message_fail(message, error);
    if (call->needs_one && (!error || error->code == ERROR_UNAUTHENTICATED)) {
        call->deadline.at =
            fmin(call->deadline.at, message->ended_at + (error ? SECOND_OPINION_SECONDS : 0));
        pending_wake_by(pending, call->deadline.at);
    }
    if (!--call->unanswered)
        end_call(pending, call);
}

void pending_wake_by(struct pending_calls *pending, double time)
{
    pending->next_timer = fmin(pending->next_timer, time);
}
