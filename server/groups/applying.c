#include "server/groups/applying.h"

bool applying_begin(struct coordinator *coordinator, struct applying *own, struct waiter *waiter)
{
    pthread_mutex_lock(&coordinator->mutex);
    struct applying *other = waiter ? coordinator->applying : NULL;
    while (other && other->instance != own->instance)
        other = other->next;
    if (other) {
        waiter->next = other->waiters;
        other->waiters = waiter;
    } else {
        own->next = coordinator->applying;
        coordinator->applying = own;
    }
    pthread_mutex_unlock(&coordinator->mutex);
    return !other;
}

void applying_end(struct coordinator *coordinator, struct applying *own)
{
    pthread_mutex_lock(&coordinator->mutex);
    struct applying **link = &coordinator->applying;
    while (*link != own)
        link = &(*link)->next;
    *link = own->next;
    pthread_mutex_unlock(&coordinator->mutex);
    for (struct waiter *waiter = own->waiters, *next; waiter; waiter = next) {
        next = waiter->next; /* it may be gone once it is woken */
        waiter->wake(waiter);
    }
}
