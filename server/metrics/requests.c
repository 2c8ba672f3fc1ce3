#include "server/metrics/requests.h"

#include <math.h>
#include <paramd.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static const double bucket_ends[] = {25e-6,  50e-6, 100e-6, 250e-6, 500e-6, 1e-3,
                                     2.5e-3, 5e-3,  0.01,   0.025,  0.05,   0.1,
                                     0.25,   0.5,   1,      2.5,    10,     INFINITY};

enum {
    BUCKET_COUNT = sizeof bucket_ends / sizeof *bucket_ends,
    CODE_COUNT = ERROR_UNAUTHENTICATED + 1,
    SHEET_COUNT = 32
};

/* What is counted of one operation. */
enum {
    RECEIVED_BYTES,
    SENT_BYTES,
    NANOSECONDS,
    FIRST_BUCKET,
    FIRST_CODE = FIRST_BUCKET + BUCKET_COUNT,
    COUNTER_COUNT = FIRST_CODE + CODE_COUNT
};

/* Each thread writes on one sheet, so the first SHEET_COUNT threads share no cache line. */
struct request_counts {
    struct sheet {
        alignas(64) _Atomic uint64_t counters[OPERATION_COUNT][COUNTER_COUNT];
    } sheets[SHEET_COUNT];
};

struct request_counts *request_counts_new(void)
{
    struct request_counts *counts = aligned_alloc(alignof(struct request_counts), sizeof *counts);
    return counts ? memset(counts, 0, sizeof *counts) : NULL;
}

static size_t own_sheet(void)
{
    static atomic_size_t threads_seen;
    static _Thread_local size_t number;
    if (!number)
        number = ++threads_seen;
    return number % SHEET_COUNT;
}

static void add(_Atomic uint64_t *counter, uint64_t amount)
{
    atomic_fetch_add_explicit(counter, amount, memory_order_relaxed);
}

void request_counts_add(struct request_counts *counts, const struct answered_request *request)
{
    _Atomic uint64_t *counters = counts->sheets[own_sheet()].counters[request->operation];
    size_t bucket = 0;
    while (request->seconds > bucket_ends[bucket])
        bucket++;
    add(&counters[FIRST_BUCKET + bucket], 1);
    add(&counters[RECEIVED_BYTES], request->request_bytes);
    add(&counters[SENT_BYTES], request->reply_bytes);
    add(&counters[NANOSECONDS], (uint64_t)(request->seconds * 1e9));
    if (request->code)
        add(&counters[FIRST_CODE + request->code], 1);
}

static void collect_operation(const char *name, const double *sums, struct scrape *scrape)
{
    const char *labels = scrape_label(scrape, NULL, "operation", name);
    double requests = 0;
    for (size_t bucket = 0; bucket < BUCKET_COUNT; bucket++) {
        requests += sums[FIRST_BUCKET + bucket];
        scrape_add_part(scrape, METRIC_DURATION, "_bucket",
                        scrape_number_label(scrape, labels, "le", bucket_ends[bucket]), requests);
    }
    scrape_add_part(scrape, METRIC_DURATION, "_sum", labels, sums[NANOSECONDS] / 1e9);
    scrape_add_part(scrape, METRIC_DURATION, "_count", labels, requests);
    scrape_add(scrape, METRIC_REQUESTS, labels, requests);
    scrape_add(scrape, METRIC_RECEIVED, labels, sums[RECEIVED_BYTES]);
    scrape_add(scrape, METRIC_SENT, labels, sums[SENT_BYTES]);
    for (enum paramd_code code = 1; (int)code < CODE_COUNT; code++)
        if (sums[FIRST_CODE + code] > 0)
            scrape_add(scrape, METRIC_ERRORS,
                       scrape_label(scrape, labels, "code", paramd_code_name(code)),
                       sums[FIRST_CODE + code]);
}

void request_counts_collect(const struct request_counts *counts, struct scrape *scrape)
{
#define OPERATION_NAME(id, name, ...) #name,
    static const char *const names[] = {FOR_EACH_OPERATION(OPERATION_NAME)};
    for (size_t operation = 0; operation < OPERATION_COUNT; operation++) {
        double sums[COUNTER_COUNT] = {0};
        for (size_t sheet = 0; sheet < SHEET_COUNT; sheet++)
            for (size_t i = 0; i < COUNTER_COUNT; i++)
                sums[i] += (double)counts->sheets[sheet].counters[operation][i];
        collect_operation(names[operation], sums, scrape);
    }
}
