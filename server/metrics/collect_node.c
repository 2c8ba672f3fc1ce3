/* The metrics of a managed cluster's node. */
#include "server/metrics/collect.h"

void collect_node(const struct node_report *report, struct scrape *scrape)
{
    for (enum node_role role = NODE_SPARE; role < NODE_ROLE_COUNT; role++)
        scrape_add(scrape, METRIC_ROLE, scrape_label(scrape, NULL, "role", node_role_names[role]),
                   report->own.role == role);
    scrape_add(scrape, METRIC_FAILOVERS, NULL, (double)report->takeovers);
    scrape_add(scrape, METRIC_SHARDS_DOWN, NULL, report->shards_down);
    scrape_add(scrape, METRIC_SHARDS_WANTED, NULL, report->wanted_shards);
    if (!report->term)
        return;
    if (report->own.shard == 0) {
        scrape_add(scrape, METRIC_MOVE_LEFT, NULL,
                   (double)(report->move.total_bytes - report->move.done_bytes));
        scrape_add(scrape, METRIC_MOVE_ATTEMPTS, NULL, report->move.attempts);
    }
    scrape_add(scrape, METRIC_TERM, NULL, (double)report->term);
    scrape_add(scrape, METRIC_STANDBYS, NULL, report->standbys);
    scrape_add(scrape, METRIC_STANDBYS_WANTED, NULL, report->wanted);
    scrape_add(scrape, METRIC_WITHOUT_STANDBY, NULL, report->seconds_without_standby);
    for (const struct link_report *link = report->links; link < report->links + report->link_count;
         link++) {
        const char *labels = scrape_label(scrape, NULL, "standby", link->address);
        scrape_add(scrape, METRIC_LAG_BYTES, labels, (double)link->lag_bytes);
        scrape_add(scrape, METRIC_LAG_TIME, labels, link->lag_seconds);
    }
}
