#include "server/metrics/metrics.h"

struct metrics *metrics_start(struct metrics_sources sources, struct error *error)
{
    (void)sources;
    error_set(error, ERROR_UNSUPPORTED, "metrics are not built yet");
    return NULL;
}

const char *metrics_address(const struct metrics *metrics)
{
    (void)metrics;
    return "";
}

void metrics_stop(struct metrics *metrics)
{
    (void)metrics;
}

void metrics_count(struct metrics *metrics, const struct answered_request *request)
{
    (void)metrics;
    (void)request;
}
