#include "client/lib/transport/pending.h"

#include <math.h>

#include "common/clock.h"

/* One node that refuses the token may be the one whose settings are wrong. */
static const double SECOND_OPINION_SECONDS = 1;

void pending_init(struct pending_calls *pending)
{
    *pending = (struct pending_calls){.next_timer = INFINITY};
    clock_cond_init(&pending->progress);
}

void pending_add(struct pending_calls *pending, struct call *call)
{
    for (struct message *message = call->messages; message; message = message->next) {
        message->id = ++pending->last_message_id;
        call->unanswered++;
    }
    call->sequence = ++pending->last_sequence;
    LIST_INSERT_HEAD(&pending->calls, call, pending);
    pending->count++;
    pending->background_count += call->background;
    pending_wake_by(pending, call->deadline.at);
}

void pending_complete(struct pending_calls *pending, struct message *message,
                      const struct error *error)
{
    struct call *call = message->call;
    message->ended_at = clock_now();
    if (error)
        message_fail(message, error);
    if (call->needs_one && (!error || error->code == ERROR_UNAUTHENTICATED)) {
        call->deadline.at =
            fmin(call->deadline.at, message->ended_at + (error ? SECOND_OPINION_SECONDS : 0));
        pending_wake_by(pending, call->deadline.at);
    }
    if (--call->unanswered)
        return;
    LIST_REMOVE(call, pending);
    pending->count--;
    pending->background_count -= call->background;
    pthread_cond_broadcast(&pending->progress);
}

void pending_wake_by(struct pending_calls *pending, double time)
{
    pending->next_timer = fmin(pending->next_timer, time);
}
