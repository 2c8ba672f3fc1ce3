#include "tests/bench/serving.h"

#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/clock.h"
#include "tests/bench/measure.h"
#include "tests/bench/workloads.h"
#include "tests/support/process.h"

#define MARKER_SECONDS 0.01
#define LOST_MARKER_SECONDS 30
#define LOOKUP_SECONDS 0.5

enum { MARKERS = 500, POLL_MICROSECONDS = 1000 };

/* The child's standard output is a socket, which takes orders one way and results the other. */
struct order {
    enum serving_task task;
    int64_t marker_id;
};

static void send_whole(int socket, const void *message, size_t bytes)
{
    if (send(socket, message, bytes, MSG_NOSIGNAL) != (ssize_t)bytes)
        die("the benchmark's other process has gone");
}

/* ---- In the benchmark's process */

struct serving serving_start(const char *address, const char *variable)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        die("cannot make a socket");
    const char *argv[] = {"/proc/self/exe", SERVING_FLAG, address, variable, NULL};
    struct serving serving = {process_start(argv, ends[1], -1), ends[0]};
    close(ends[1]);
    serving_wait(serving);
    return serving;
}

void serving_stop(struct serving serving)
{
    close(serving.socket);
    int status = process_wait(serving.pid);
    if (status != 0)
        die("the serving process exited with %d", status);
}

void serving_ask(struct serving serving, enum serving_task task, int64_t marker_id)
{
    send_whole(serving.socket, &(struct order){task, marker_id}, sizeof(struct order));
}

bool serving_is_done(struct serving serving)
{
    return poll(&(struct pollfd){serving.socket, POLLIN}, 1, 0) > 0;
}

struct serving_result serving_wait(struct serving serving)
{
    struct serving_result result;
    if (recv(serving.socket, &result, sizeof result, 0) != sizeof result)
        die("the serving process has failed");
    return result;
}

/* ---- In the serving process */

struct server {
    paramd_client *client;
    paramd_variable *variable;
    paramd_replica *replica;
    struct workload workload;
    int64_t *ids;  /* the workload's ID_BATCHES batches */
    float *values; /* the rows of one */
    struct paramd_error error;
};

static void look_up(struct server *server, const int64_t *ids, size_t count)
{
    struct paramd_lookup lookup = {paramd_variable_name(server->variable), paramd_ids64(ids, count),
                                   server->values, count * server->workload.width};
    must(paramd_replica_lookup(server->replica, &lookup, &server->error), &server->error);
}

static struct paramd_replica_status healthy_status(const struct server *server)
{
    struct paramd_replica_status status;
    paramd_replica_status(server->replica, &status);
    must(status.problem.code, &status.problem);
    return status;
}

static void write_marker(struct server *server, int64_t id, size_t number)
{
    size_t width = server->workload.width;
    for (size_t i = 0; i < width; i++)
        server->values[i] = (float)number;
    struct paramd_write_item item = {server->variable, paramd_ids64(&id, 1), server->values, width};
    must(paramd_write(server->client, &item, 1, &server->error), &server->error);
}

static size_t read_marker(struct server *server, int64_t id)
{
    look_up(server, &id, 1);
    return (size_t)server->values[0];
}

static void sync_replica(struct server *server)
{
    must(paramd_replica_sync(server->replica, 0, &server->error), &server->error);
}

/*
 * Markers count up from 1, and one has arrived once a lookup shows it or a later one. They do not
 * wait for each other, or they would all fall at the same point of a round.
 */
static void time_lag(struct server *server, int64_t id, struct serving_result *result)
{
    write_marker(server, id, 0);
    sync_replica(server);
    double acknowledged[MARKERS];
    size_t written = 0;
    struct samples lags = {0};
    struct samples ages = {0};
    uint64_t rounds = healthy_status(server).rounds;
    double start = clock_now();
    while (lags.count < MARKERS) {
        if (written < MARKERS && clock_now() >= start + (double)written * MARKER_SECONDS) {
            write_marker(server, id, written + 1);
            acknowledged[written++] = clock_now();
        }
        size_t arrived = read_marker(server, id);
        double now = clock_now();
        if (arrived > written || arrived < lags.count)
            die("the replica shows marker %zu, after %zu of %zu", arrived, lags.count, written);
        while (lags.count < arrived)
            samples_add(&lags, now - acknowledged[lags.count]);
        if (arrived < written && now > acknowledged[arrived] + LOST_MARKER_SECONDS)
            die("marker %zu never reached the replica", arrived + 1);
        samples_add(&ages, healthy_status(server).age);
        usleep(POLL_MICROSECONDS);
    }
    rounds = healthy_status(server).rounds - rounds;
    result->rounds_a_second = (double)rounds / (clock_now() - start);
    result->lag = samples_finish(&lags);
    result->age = samples_finish(&ages);
}

/* With `count` rows a call. The clock is read only after each batch. */
static double lookup_rate(struct server *server, size_t count)
{
    size_t batch_rows = server->workload.ids;
    size_t batches = 0;
    double start = clock_now();
    for (; clock_now() < start + LOOKUP_SECONDS; batches++)
        for (size_t i = 0; i < batch_rows; i += count)
            look_up(server, &server->ids[batches % ID_BATCHES * batch_rows + i], count);
    return (double)(batches * batch_rows) / (clock_now() - start);
}

static void time_lookups(struct server *server, struct serving_result *result)
{
    result->batched_rows_a_second = lookup_rate(server, server->workload.ids);
    result->single_rows_a_second = lookup_rate(server, 1);
}

static void check_replica(struct server *server)
{
    size_t batch_rows = server->workload.ids;
    size_t count = batch_rows * server->workload.width;
    float *pulled = allocate(count, sizeof *pulled);
    sync_replica(server);
    for (size_t batch = 0; batch < ID_BATCHES; batch++) {
        const int64_t *ids = &server->ids[batch * batch_rows];
        struct paramd_pull_item item = {server->variable, paramd_ids64(ids, batch_rows), pulled,
                                        count};
        must(paramd_pull(server->client, &item, 1, &server->error), &server->error);
        look_up(server, ids, batch_rows);
        if (memcmp(pulled, server->values, count * sizeof *pulled) != 0)
            die("the replica differs from the shard");
    }
    free(pulled);
    struct paramd_replica_status status = healthy_status(server);
    if (status.rows != server->workload.rows || status.snapshots != 1)
        die("the replica has %" PRIu64 " rows, from %" PRIu64 " snapshots", status.rows,
            status.snapshots);
}

static void server_open(struct server *server, const char *address, const char *name)
{
    struct paramd_error *error = &server->error;
    must(paramd_connect(address, NULL, &server->client, error), error);
    must(paramd_open(server->client, name, &server->variable, error), error);
    server->workload =
        sparse_workload(name, paramd_variable_keyed(server->variable) ? random_key : NULL);
    server->ids = workload_ids(&server->workload);
    server->values = allocate(server->workload.ids * server->workload.width, sizeof(float));
    struct paramd_follow_options options = {&name, 1, .interval = SERVING_INTERVAL_MS / 1e3};
    must(paramd_replicate(server->client, &options, &server->replica, error), error);
}

void serving_main(const char *address, const char *variable)
{
    struct server server;
    server_open(&server, address, variable);
    struct serving_result result = {0};
    send_whole(STDOUT_FILENO, &result, sizeof result);
    for (struct order order; recv(STDOUT_FILENO, &order, sizeof order, 0) == sizeof order;) {
        if (order.task == SERVING_TIME_LAG)
            time_lag(&server, order.marker_id, &result);
        else if (order.task == SERVING_TIME_LOOKUPS)
            time_lookups(&server, &result);
        else
            check_replica(&server);
        send_whole(STDOUT_FILENO, &result, sizeof result);
    }
    paramd_replica_close(server.replica);
    paramd_close(server.client);
    free(server.ids);
    free(server.values);
}
