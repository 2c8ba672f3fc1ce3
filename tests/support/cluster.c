#include "tests/support/cluster.h"

#include <arpa/inet.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void free_address(test_address out)
{
    /* No other process has this address, so a port that is free now stays free. */
    static _Atomic uint16_t next_port = 20000;
    struct sockaddr_in address = {AF_INET, .sin_addr = {htonl(0x7f400000 | (uint32_t)getpid())}};
    int probe = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    do {
        address.sin_port = htons(next_port++);
        if (!address.sin_port)
            die("no port is free");
    } while (bind(probe, (struct sockaddr *)&address, sizeof address) != 0);
    close(probe);
    char host[INET_ADDRSTRLEN];
    snprintf(out, sizeof(test_address), "%s:%u",
             inet_ntop(AF_INET, &address.sin_addr, host, sizeof host), ntohs(address.sin_port));
}

void cluster_plan(struct test_cluster *cluster, size_t shards, const char *const *flags)
{
    *cluster = (struct test_cluster){shards};
    for (size_t i = 0; flags && flags[i]; i++)
        cluster->flags[i] = flags[i];
    for (size_t shard = 0; shard < shards; shard++)
        free_address(cluster->listen[shard]);
    memcpy(cluster->address, cluster->listen, sizeof cluster->address);
}

/* From malloc, or NULL if the choice is left to the daemon. */
static char *device_of(const struct test_cluster *cluster, size_t shard)
{
    const char *list = cluster->devices ? cluster->devices : getenv("PARAMD_TEST_DEVICES");
    if (!list || !*list)
        return NULL;
    const char *device = list;
    for (size_t i = 0; i < shard; i++) {
        const char *comma = strchr(device, ',');
        device = comma ? comma + 1 : list;
    }
    char *copy = strndup(device, strcspn(device, ","));
    if (!copy)
        die("out of memory");
    return copy;
}

void cluster_start_shard(struct test_cluster *cluster, size_t shard)
{
    char list[sizeof cluster->address];
    char *end = list;
    for (size_t i = 0; i < cluster->shard_count; i++)
        end = stpcpy(stpcpy(end, i ? "," : ""), cluster->address[i]);
    char index[24];
    snprintf(index, sizeof index, "%zu", shard);
    const char *chosen = getenv("PARAMD_TEST_DAEMON");
    const char *program = chosen && *chosen ? chosen : BUILT("paramd");
    char *device = device_of(cluster, shard);
    const char *argv[9 + TEST_MAX_FLAGS] = {
        program,    "--cluster", list, "--shard", index, "--listen", cluster->listen[shard],
        "--device", device};
    memcpy(argv + (device ? 9 : 7), cluster->flags, sizeof cluster->flags);
    cluster->pid[shard] = process_start(argv, -1, -1);
    free(device);
}

void cluster_start(struct test_cluster *cluster, size_t shards, const char *const *flags)
{
    cluster_plan(cluster, shards, flags);
    for (size_t shard = 0; shard < shards; shard++)
        cluster_start_shard(cluster, shard);
}

static int end_shard(struct test_cluster *cluster, size_t shard, int signal)
{
    pid_t pid = cluster->pid[shard];
    if (pid <= 0)
        die("shard %zu is not running", shard);
    cluster->pid[shard] = 0;
    kill(pid, signal);
    return process_wait(pid);
}

void cluster_kill_shard(struct test_cluster *cluster, size_t shard)
{
    end_shard(cluster, shard, SIGKILL);
}

void cluster_stop_shard(struct test_cluster *cluster, size_t shard)
{
    int status = end_shard(cluster, shard, SIGTERM);
    if (status != 0)
        die("shard %zu exited with %d", shard, status);
}

void cluster_stop(struct test_cluster *cluster)
{
    for (size_t shard = 0; shard < cluster->shard_count; shard++)
        if (cluster->pid[shard])
            cluster_stop_shard(cluster, shard);
}

paramd_client *cluster_connect(const struct test_cluster *cluster,
                               const struct paramd_connect_options *options)
{
    paramd_client *client;
    struct paramd_error error;
    if (paramd_connect(cluster->address[0], options, &client, &error) != PARAMD_OK)
        die("cannot connect: %s", error.message);
    return client;
}
