/* The metrics of the outermost jobs, and of any that has a quota. */
#include "server/metrics/collect.h"
#include "server/store/catalog.h"
#include "server/store/quota.h"

/* Prometheus has a label `job` of its own. */
static void collect_job(struct store *store, const char *job, uint64_t quota_bytes,
                        struct scrape *scrape)
{
    struct job_use use = job_use(store, job);
    const char *labels = scrape_label(scrape, NULL, "job_name", job);
    scrape_add(scrape, METRIC_JOB_MEMORY, labels, (double)use.local_bytes);
    scrape_add(scrape, METRIC_JOB_VARIABLES, labels, (double)use.variables);
    if (quota_bytes)
        scrape_add(scrape, METRIC_JOB_QUOTA, labels, (double)quota_bytes);
}

bool collect_jobs(struct store *store, bool all_outermost, struct scrape *scrape)
{
    size_t count;
    struct job_entry *kept = jobs_copy(&store->jobs, &count);
    struct variable_list list = {0};
    bool ok = kept && (!all_outermost || catalog_acquire_all(store, &list));
    for (size_t i = 0; kept && i < count; i++) {
        if (kept[i].quota_bytes)
            collect_job(store, kept[i].name, kept[i].quota_bytes, scrape);
        scrape_add(scrape, METRIC_JOB_UNFINISHED,
                   scrape_label(scrape, NULL, "job_name", kept[i].name), kept[i].state != JOB_OPEN);
    }
    job_text job = "";
    for (size_t i = 0; i < list.count; i++) {
        const char *name = variable_definition(list.variables[i])->name;
        if ((!job[0] || !job_has(job, name)) && job_outermost(name, job) &&
            !jobs_get(&store->jobs, job).quota_bytes)
            collect_job(store, job, 0, scrape);
    }
    variable_list_release(store, &list);
    free(kept);
    return ok;
}
