#include "client/lib/transport/finder.h"

#include <math.h>
#include <stdlib.h>

#include "common/clock.h"

/* It asks often at first, for a switchover, and then less, since a barrier is silent too. */
static const double LEAST_PAUSE_SECONDS = 0.02, LONGEST_PAUSE_SECONDS = 0.25, PAUSE_SHARE = 0.125;
static const double REFRESH_SECONDS = 1;

/* For a node's link that is silent or unused, and for an informant that may be cut off from etcd.
 */
static const double PATIENCE_SECONDS = 2;

struct link *finder_link(struct link_context *context, size_t node)
{
    struct known_node *known = &context->cluster.nodes[node];
    if (!known->link && (known->link = malloc(sizeof *known->link)))
        link_init(known->link, context, ANY_SHARD, known->address);
    return known->link;
}

static void ask(struct link_context *context, size_t node)
{
    struct link *link = finder_link(context, node);
    if (link)
        link_ask(link);
}

/* When its silence began, or 0 if there is no reason to doubt its primary. */
static double stalled_since(const struct link *link, double now)
{
    bool is_stalled = !TAILQ_EMPTY(&link->messages) &&
                      (link->has_failed || now >= link->heard_at + LINK_STALL_SECONDS);
    return is_stalled ? fmax(link->heard_at, 1e-9) : 0;
}

static void ask_informant(struct finder *finder, struct link_context *context, double now)
{
    const struct cluster *cluster = &context->cluster;
    const struct link *link = cluster->nodes[finder->informant].link;
    bool keeps = link && !link->has_failed &&
                 (link->asked_at == 0 || now < link->asked_at + LINK_STALL_SECONDS) &&
                 now < finder->informant_since + PATIENCE_SECONDS;
    for (size_t tried = 0; !keeps && tried < cluster->node_count; tried++) {
        finder->informant = (finder->informant + 1) % cluster->node_count;
        finder->informant_since = now;
        keeps = cluster->nodes[finder->informant].is_listed ||
                cluster->nodes[finder->informant].is_seed;
    }
    ask(context, finder->informant);
}

static void search(struct finder *finder, struct link_context *context, const struct link *shards,
                   double now)
{
    const struct cluster *cluster = &context->cluster;
    for (size_t i = 0; i < cluster->node_count; i++) {
        const struct known_node *node = &cluster->nodes[i];
        if (node->is_listed && (uint32_t)node->shard < cluster->map->shard_count &&
            node->address != shards[node->shard].address &&
            stalled_since(&shards[node->shard], now) > 0)
            ask(context, i);
    }
    ask_informant(finder, context, now);
}

static void refresh(struct finder *finder, struct link_context *context, struct link *shards,
                    double now)
{
    for (uint32_t shard = 0; shard < context->cluster.map->shard_count; shard++) {
        if (shards[shard].stream == STREAM_READY && shards[shard].asked_at == 0) {
            link_ask(&shards[shard]);
            return;
        }
    }
    ask_informant(finder, context, now);
}

static void close_stale_links(const struct cluster *cluster, double now)
{
    for (size_t i = 0; i < cluster->node_count; i++) {
        struct link *link = cluster->nodes[i].link;
        if (link && TAILQ_EMPTY(&link->messages) &&
            now > (link->asked_at > 0 ? link->asked_at : link->heard_at) + PATIENCE_SECONDS)
            link_close(link);
    }
}

void finder_advance(struct finder *finder, struct link_context *context)
{
    struct link *shards = context->links;
    if (!context->cluster.id)
        return;
    double now = clock_now(), latest = context->heard_epoch > context->cluster.map->epoch ? now : 0;
    for (uint32_t shard = 0; shard < context->cluster.map->shard_count; shard++)
        latest = fmax(latest, stalled_since(&shards[shard], now));
    close_stale_links(&context->cluster, now);
    double pause =
        fmin(fmax((now - latest) * PAUSE_SHARE, LEAST_PAUSE_SECONDS), LONGEST_PAUSE_SECONDS);
    double due = latest > 0 ? finder->asked_at + pause
                            : fmax(finder->asked_at, context->map_heard_at) + REFRESH_SECONDS;
    if (now >= due) {
        finder->asked_at = now;
        due = now + pause;
        if (latest > 0)
            search(finder, context, shards, now);
        else
            refresh(finder, context, shards, now);
    }
    pending_wake_by(&context->pending,
                    context->pending.count ? fmin(due, now + LINK_STALL_SECONDS / 2) : due);
}
