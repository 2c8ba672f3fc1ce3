#include "tests/support/relay.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PREFACE_BYTES = 24, FRAME_HEADER_BYTES = 9, FRAME_TYPE_DATA = 0 };

enum fault { FAULT_NONE, FAULT_CUT, FAULT_MUTE };

struct plan {
    enum fault fault;
    enum relay_direction direction;
    unsigned frames;
};

struct connection {
    struct relay *relay;
    int source[2]; /* by direction: the client's socket, then the shard's */
    pthread_t thread;
    struct connection *next;
};

struct relay {
    int listener;
    struct sockaddr_in target;
    pthread_t acceptor;
    struct connection *connections; /* the acceptor's own */
    _Atomic unsigned connection_count;
    _Atomic unsigned fault_count;
    pthread_mutex_t mutex;
    struct plan plan;
};

static struct sockaddr_in socket_address(const char *text)
{
    const char *colon = strchr(text, ':');
    test_address host = {0};
    memcpy(host, text, (size_t)(colon - text));
    return (struct sockaddr_in){
        AF_INET, htons((uint16_t)strtoul(colon + 1, NULL, 10)), {inet_addr(host)}};
}

int listen_at(const char *address)
{
    struct sockaddr_in own = socket_address(address);
    int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (bind(listener, (struct sockaddr *)&own, sizeof own) != 0 || listen(listener, 64) != 0)
        die("cannot listen on %s: %s", address, strerror(errno));
    return listener;
}

static void *allocate(size_t size)
{
    void *memory = calloc(1, size);
    if (!memory)
        die("the relay is out of memory");
    return memory;
}

static void start_thread(pthread_t *thread, void *(*run)(void *), void *argument)
{
    if (pthread_create(thread, NULL, run, argument) != 0)
        die("the relay cannot start a thread");
}

static bool receive_all(int from, void *bytes, size_t size)
{
    return !size || recv(from, bytes, size, MSG_WAITALL) == (ssize_t)size;
}

static bool send_all(int to, const void *bytes, size_t size)
{
    return send(to, bytes, size, MSG_NOSIGNAL) == (ssize_t)size;
}

/* NULL once the connection has ended. */
static uint8_t *receive_frame(int from, size_t *size)
{
    uint8_t header[FRAME_HEADER_BYTES];
    if (!receive_all(from, header, sizeof header))
        return NULL;
    size_t length = (size_t)header[0] << 16 | (size_t)header[1] << 8 | header[2];
    *size = sizeof header + length;
    uint8_t *frame = allocate(*size);
    if (receive_all(from, mempcpy(frame, header, sizeof header), length))
        return frame;
    free(frame);
    return NULL;
}

static enum fault count_frame(struct relay *relay, enum relay_direction direction)
{
    enum fault due = FAULT_NONE;
    struct plan *plan = &relay->plan;
    pthread_mutex_lock(&relay->mutex);
    if (plan->fault && plan->direction == direction && plan->frames-- == 0) {
        due = plan->fault;
        plan->fault = FAULT_NONE;
        relay->fault_count++;
    }
    pthread_mutex_unlock(&relay->mutex);
    return due;
}

static void forward_frames(struct connection *connection, enum relay_direction direction)
{
    int from = connection->source[direction];
    int to = connection->source[!direction];
    enum fault fault = FAULT_NONE;
    size_t size;
    bool open = true;
    for (uint8_t *frame; open && (frame = receive_frame(from, &size)); free(frame)) {
        if (!fault && frame[3] == FRAME_TYPE_DATA)
            fault = count_frame(connection->relay, direction);
        if (fault != FAULT_MUTE)
            open = send_all(to, frame, fault ? size / 2 : size) && !fault;
    }
    shutdown(from, SHUT_RDWR);
    shutdown(to, SHUT_RDWR);
}

static void *forward_replies(void *connection)
{
    forward_frames(connection, RELAY_REPLIES);
    return NULL;
}

static void *serve_connection(void *argument)
{
    struct connection *connection = argument;
    int client = connection->source[RELAY_REQUESTS];
    int shard = connection->source[RELAY_REPLIES] = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(shard, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    const struct sockaddr_in *target = &connection->relay->target;
    char preface[PREFACE_BYTES];
    if (connect(shard, (const struct sockaddr *)target, sizeof *target) == 0 &&
        receive_all(client, preface, sizeof preface) && send_all(shard, preface, sizeof preface)) {
        pthread_t replies;
        start_thread(&replies, forward_replies, connection);
        forward_frames(connection, RELAY_REQUESTS);
        pthread_join(replies, NULL);
    }
    close(client);
    close(shard);
    return NULL;
}

/* Each keeps its thread's stack until then, and a long run has many thousands. */
static void free_ended_connections(struct relay *relay)
{
    for (struct connection **place = &relay->connections, *connection; (connection = *place);) {
        if (pthread_tryjoin_np(connection->thread, NULL) == 0) {
            *place = connection->next;
            free(connection);
        } else {
            place = &connection->next;
        }
    }
}

static void *accept_connections(void *argument)
{
    struct relay *relay = argument;
    for (int client; (client = accept4(relay->listener, NULL, NULL, SOCK_CLOEXEC)) >= 0;) {
        free_ended_connections(relay);
        struct connection *connection = allocate(sizeof *connection);
        *connection = (struct connection){relay, {client}, .next = relay->connections};
        relay->connections = connection;
        relay->connection_count++;
        start_thread(&connection->thread, serve_connection, connection);
    }
    return NULL;
}

static struct relay *relay_start(const char *address, const char *target)
{
    struct relay *relay = allocate(sizeof *relay);
    relay->listener = listen_at(address);
    relay->target = socket_address(target);
    pthread_mutex_init(&relay->mutex, NULL);
    start_thread(&relay->acceptor, accept_connections, relay);
    return relay;
}

/* Its shard has exited, which ends every connection. */
static void relay_stop(struct relay *relay)
{
    shutdown(relay->listener, SHUT_RDWR);
    pthread_join(relay->acceptor, NULL);
    close(relay->listener);
    for (struct connection *connection = relay->connections, *next; connection; connection = next) {
        next = connection->next;
        pthread_join(connection->thread, NULL);
        free(connection);
    }
    free(relay);
}

void relayed_plan(struct relayed_cluster *cluster, size_t shards, const char *const *flags)
{
    cluster_plan(&cluster->shards, shards, flags);
    for (size_t shard = 0; shard < shards; shard++)
        free_address(cluster->shards.address[shard]);
}

void relayed_start(struct relayed_cluster *cluster)
{
    struct test_cluster *shards = &cluster->shards;
    for (size_t shard = 0; shard < shards->shard_count; shard++) {
        cluster_start_shard(shards, shard);
        cluster->relays[shard] = relay_start(shards->address[shard], shards->listen[shard]);
    }
}

void relayed_stop(struct relayed_cluster *cluster)
{
    cluster_stop(&cluster->shards);
    for (size_t shard = 0; shard < cluster->shards.shard_count; shard++)
        relay_stop(cluster->relays[shard]);
}

static void set_plan(struct relay *relay, struct plan plan)
{
    pthread_mutex_lock(&relay->mutex);
    relay->plan = plan;
    pthread_mutex_unlock(&relay->mutex);
}

void relay_cut_after(struct relay *relay, enum relay_direction direction, unsigned frames)
{
    set_plan(relay, (struct plan){FAULT_CUT, direction, frames});
}

void relay_mute_after(struct relay *relay, enum relay_direction direction, unsigned frames)
{
    set_plan(relay, (struct plan){FAULT_MUTE, direction, frames});
}

unsigned relay_faults(struct relay *relay)
{
    return relay->fault_count;
}

unsigned relay_connections(struct relay *relay)
{
    return relay->connection_count;
}
