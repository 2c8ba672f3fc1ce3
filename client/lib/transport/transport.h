/*
 * The interface that moves a link's messages, as bytes. gRPC implements it, and shared memory on
 * top of that.
 *
 * A connection leads to one address, and has at most one stream at a time. A stream delivers whole
 * messages in order, both ways, until it ends. It never resends or reconnects: links do that.
 *
 * The engine's mutex is held for all of these functions but `stop`, and none of them blocks but
 * `poll` and `stop`. Events come only from within `poll`. They may use the connection, or close it.
 */
#ifndef LIB_TRANSPORT_H
#define LIB_TRANSPORT_H

#include <pthread.h>
#include <sys/uio.h>

#include "client/lib/transport/credentials.h"
#include "proto/frame.h"

struct stream_end {
    struct error reason;
    bool refused;     /* the other end meant it, so another stream would fare no better */
    const char *hint; /* static text on what may be wrong with the credentials, or NULL */
};

struct connection_events {
    /* The bytes are valid until it returns, or if it gives true, until `release` or `cancel`. */
    bool (*received)(void *context, struct payload message);

    /* Comes after each message, sent or received, unless the stream is over by then. */
    void (*ready)(void *context);

    /* The stream's last event, which must cancel it. */
    void (*ended)(void *context, const struct stream_end *end);
};

enum message_part { PART_HEAD, PART_PAYLOAD, PART_COUNT };

struct connection {
    const struct connection_ops *ops;
    bool can_send;      /* it has a stream, which is not busy with an earlier message */
    size_t chunk_bytes; /* the longest message that it moves best; 0 for any */
};

struct connection_ops {
    /* Begins a stream, which can send at once. False if memory has run out. */
    bool (*open)(struct connection *connection);

    /*
     * Given each part's length, sets its base to memory of the connection's own, aligned for any
     * value if it is the payload. So values are summed or copied straight to where they are sent
     * from. Needs `can_send`, and drops what was reserved and not sent. False if memory has run
     * out.
     */
    bool (*reserve)(struct connection *connection, struct iovec parts[PART_COUNT]);

    /* Sends what was reserved, as one message. A failure ends the stream. */
    void (*send)(struct connection *connection);

    /* Gives back a message that was kept. No other is received until then. */
    void (*release)(struct connection *connection);

    /* Ends the stream, if there is one, with no further event. */
    void (*cancel)(struct connection *connection);

    /* Cancels, and frees the connection. */
    void (*close)(struct connection *connection);
};

/* One for each client. An implementation's own struct begins with it. */
struct transport {
    /*
     * Does not wait for the other end, and copies what it needs. If it `races`, it tries all of a
     * name's addresses at once. NULL if memory has run out.
     */
    struct connection *(*connect)(struct transport *transport, const char *address, bool races,
                                  const struct credentials *credentials,
                                  const struct connection_events *events, void *context);

    /*
     * Waits up to `seconds` for something to happen, with `mutex` released, and handles it. Returns
     * whether anything did. One thread at a time polls.
     */
    bool (*poll)(struct transport *transport, double seconds, pthread_mutex_t *mutex);

    /* Has the `poll` of another thread return soon. gRPC's does not need the mutex. */
    void (*wake)(struct transport *transport);

    /* Once its connections are closed: waits for what they left unfinished, and frees it. */
    void (*stop)(struct transport *transport);
};

#endif
