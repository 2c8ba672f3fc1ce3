/*
 * One reading of the metrics, and its text in Prometheus's format. The numbers are all taken first,
 * so a slow reader holds no lock, and the text is made as it is sent, since it may be 100 MB.
 */
#ifndef METRICS_SCRAPE_H
#define METRICS_SCRAPE_H

#include <stdbool.h>
#include <stddef.h>

#include "server/metrics/table.h"

struct scrape;

/* NULL if memory has run out. */
struct scrape *scrape_new(void);
void scrape_free(struct scrape *scrape);

/* Adds a label to `others`, which may be NULL. The value is any text that a name may be. */
const char *scrape_label(struct scrape *scrape, const char *others, const char *name,
                         const char *value);
const char *scrape_number_label(struct scrape *scrape, const char *others, const char *name,
                                double value);

/* `labels` is from those two, or NULL. A metric that is given no sample is left out. */
void scrape_add(struct scrape *scrape, enum metric_id metric, const char *labels, double value);

/* For a histogram, whose samples add `suffix` to its name. */
void scrape_add_part(struct scrape *scrape, enum metric_id metric, const char *suffix,
                     const char *labels, double value);

/* False if memory ran out in any of the above. */
bool scrape_is_whole(const struct scrape *scrape);

/* The next bytes of the text, and how many they are: 0 at its end. */
size_t scrape_read(struct scrape *scrape, char *buffer, size_t capacity);

#endif
