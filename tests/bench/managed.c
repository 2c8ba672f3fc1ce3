#include "tests/bench/managed.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "tests/bench/measure.h"
#include "tests/support/scratch.h"

enum { PATIENCE_SECONDS = 120, POLL_MICROSECONDS = 50000 };

static const char paramd[] = BUILT("paramd");
static const char paramctl[] = BUILT("paramctl");

static int open_log(const struct managed *cluster, const char *name, int flags)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s.log", cluster->folder, name);
    int log = open(path, flags | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (log < 0)
        die("cannot open %s", path);
    return log;
}

/* Its data is not put in memory, since a failover waits for etcd's sync. */
static void start_etcd(struct managed *cluster)
{
    struct process_output found =
        process_run((const char *[]){"/bin/sh", "-c", "command -v etcd", NULL});
    if (found.status != 0)
        die("etcd is missing. On Debian or Ubuntu: apt-get install etcd-server");
    found.out[strcspn(found.out, "\n")] = '\0';

    test_address peer;
    free_address(cluster->etcd_address);
    free_address(peer);
    char data[PATH_MAX], client_url[64], peer_url[64], members[80];
    snprintf(data, sizeof data, "%s/etcd", cluster->folder);
    snprintf(client_url, sizeof client_url, "http://%s", cluster->etcd_address);
    snprintf(peer_url, sizeof peer_url, "http://%s", peer);
    snprintf(members, sizeof members, "default=%s", peer_url);
    int log = open_log(cluster, "etcd", O_WRONLY);
    cluster->etcd = process_start(
        (const char *[]){found.out, "--data-dir", data, "--listen-client-urls", client_url,
                         "--advertise-client-urls", client_url, "--listen-peer-urls", peer_url,
                         "--initial-advertise-peer-urls", peer_url, "--initial-cluster", members,
                         NULL},
        log, log);
    close(log);
    process_output_free(&found);
}

void managed_start_node(struct managed *cluster, struct managed_node *node)
{
    char etcd[64], shards[32], standbys[32];
    snprintf(etcd, sizeof etcd, "--etcd=http://%s", cluster->etcd_address);
    snprintf(shards, sizeof shards, "--shards=%u", cluster->shards);
    snprintf(standbys, sizeof standbys, "--standbys=%u", cluster->standbys);
    node->pid = process_start(
        (const char *[]){paramd, etcd, shards, standbys, "--listen", node->address, NULL}, -1,
        cluster->log);
}

static void start(struct managed *cluster, size_t count)
{
    cluster->folder = scratch_make(NULL);
    cluster->log = open_log(cluster, "nodes", O_WRONLY);
    start_etcd(cluster);
    char *end = cluster->addresses;
    for (size_t i = 0; i < cluster->node_count; i++) {
        free_address(cluster->nodes[i].address);
        end = stpcpy(stpcpy(end, i ? "," : ""), cluster->nodes[i].address);
        if (i < count)
            managed_start_node(cluster, &cluster->nodes[i]);
    }
    struct paramd_error error;
    if (paramd_connect(cluster->addresses, NULL, &cluster->client, &error) != PARAMD_OK)
        die("cannot connect: %s. The logs are in %s", error.message, cluster->folder);
}

void managed_start(struct managed *cluster, size_t count, unsigned standbys)
{
    *cluster = (struct managed){.node_count = ONE_SHARD_NODES, .shards = 1, .standbys = standbys};
    start(cluster, count);
}

void managed_start_shards(struct managed *cluster, size_t count, unsigned shards, unsigned standbys)
{
    *cluster = (struct managed){.node_count = count, .shards = shards, .standbys = standbys};
    start(cluster, count);
    managed_settle(cluster, 0);
}

void managed_signal(struct managed_node *node, int signal)
{
    if (node->pid <= 0 || kill(node->pid, signal) != 0)
        die("the node at %s is not running", node->address);
    node->is_frozen = signal == SIGSTOP;
    if (signal == SIGSTOP || signal == SIGCONT)
        return;
    int status = process_wait(node->pid);
    if (status != (signal == SIGTERM ? 0 : 128 + signal))
        die("the node at %s exited with %d", node->address, status);
    node->pid = 0;
}

void managed_stop(struct managed *cluster)
{
    paramd_close(cluster->client);
    for (size_t i = 0; i < cluster->node_count; i++)
        if (cluster->nodes[i].pid)
            managed_signal(&cluster->nodes[i], SIGKILL);
    kill(cluster->etcd, SIGKILL);
    process_wait(cluster->etcd);
    close(cluster->log);
    scratch_remove(cluster->folder);
}

static enum paramd_role role_of(const struct paramd_node_listing *listing, const char *address)
{
    for (size_t i = 0; i < listing->count; i++)
        if (strcmp(listing->nodes[i]->address, address) == 0)
            return listing->nodes[i]->role;
    return PARAMD_ROLE_DOWN;
}

static bool is_settled(struct managed *cluster, struct managed_state *state)
{
    struct paramd_node_listing *listing;
    struct paramd_error error;
    must(paramd_nodes(cluster->client, &listing, &error), &error);
    bool settled = listing->settled;
    const struct paramd_replication *replication = listing->shards[0]->replication;
    if (settled)
        *state = (struct managed_state){.term = replication->term, replication->failovers};
    for (size_t i = 0; settled && i < cluster->node_count; i++) {
        struct managed_node *node = &cluster->nodes[i];
        enum paramd_role role = role_of(listing, node->address);
        settled = (role != PARAMD_ROLE_DOWN) == (node->pid && !node->is_frozen);
        if (role == PARAMD_ROLE_PRIMARY)
            state->primary = node;
        else if (role == PARAMD_ROLE_STANDBY)
            state->standby = node;
    }
    paramd_free(listing);
    return settled && state->primary && (state->standby || !cluster->standbys);
}

struct managed_state managed_settle(struct managed *cluster, uint64_t old_term)
{
    struct managed_state state = {0};
    double deadline = clock_now() + PATIENCE_SECONDS;
    while (!is_settled(cluster, &state) || state.term <= old_term) {
        if (clock_now() > deadline)
            die("the cluster did not settle. The logs are in %s", cluster->folder);
        usleep(POLL_MICROSECONDS);
    }
    return state;
}

const struct managed_node *managed_primary(const struct managed *cluster, unsigned shard)
{
    struct paramd_node_listing *listing;
    struct paramd_error error;
    must(paramd_nodes(cluster->client, &listing, &error), &error);
    const char *address = shard < listing->shard_count ? listing->shards[shard]->primary : NULL;
    const struct managed_node *primary = NULL;
    for (size_t i = 0; address && i < cluster->node_count; i++)
        if (strcmp(cluster->nodes[i].address, address) == 0)
            primary = &cluster->nodes[i];
    paramd_free(listing);
    if (!primary)
        die("shard %u has no primary. The logs are in %s", shard, cluster->folder);
    return primary;
}

void managed_command(const struct managed *cluster, const char *command, const char *argument)
{
    struct process_output output = process_run(
        (const char *[]){paramctl, "--server", cluster->addresses, command, argument, NULL});
    if (output.status != 0)
        die("paramctl %s failed. The logs are in %s\n%s%s", command, cluster->folder, output.out,
            output.err);
    process_output_free(&output);
}

/* From the logs, since a spare may take a dropped standby's place between two looks at the map. */
size_t managed_count_drops(const struct managed *cluster)
{
    FILE *log = fdopen(open_log(cluster, "nodes", O_RDONLY), "r");
    if (!log)
        die("out of memory");
    size_t count = 0;
    for (char line[4096]; fgets(line, sizeof line, log);)
        count += strstr(line, "going on without the standby") != NULL;
    fclose(log);
    return count;
}
