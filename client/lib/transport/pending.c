#include "client/lib/transport/pending.h"

#include <math.h>

#include "common/clock.h"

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
    bool is_answer = !error || error->code == ERROR_UNAUTHENTICATED;
    if (call->needs_one && is_answer)
        pending_wake_by(pending, call->deadline.at = 0);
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
