/*
 * What an operation has changed that an operator would want to know, in words.
 *
 * Most of it is read off the records as they are committed. So a resend, a refusal or a request
 * that changes nothing makes no news. It is collected and not logged, since commits hold locks.
 */
#ifndef SHARD_NEWS_H
#define SHARD_NEWS_H

#include "server/shard/shard.h"

enum news_kind {
    NEWS_CREATE,
    NEWS_DROP,
    NEWS_DISCARD, /* of a variable whose creation had not finished */
    NEWS_OPTIONS,
    NEWS_SAVE,
    NEWS_RESTORE,
    NEWS_ACCEPT,   /* of a loss */
    NEWS_TAKEOVER, /* of a worker's rank */
    NEWS_OVERDUE,  /* a worker was dropped, which nobody asked for */
    NEWS_KIND_COUNT
};

struct news_item {
    struct news_item *next;
    enum news_kind kind;
    char text[]; /* such as "dropped variable 'w'" */
};

struct news {
    struct news_item *first, *last; /* each from malloc */
    unsigned lost;                  /* for want of memory */
};

/* Before other threads commit. Doing it again changes nothing. */
void news_watch(struct shard *shard);

/* From now on this thread's news goes there. NULL, as every thread starts, collects none. */
void news_collect(struct news *news);

__attribute__((format(printf, 2, 3))) void news_add(enum news_kind kind, const char *format, ...);

#endif
