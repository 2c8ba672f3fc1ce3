#include "server/metrics/scrape.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "common/arena.h"
#include "common/limits.h"

enum {
    NUMBER_BYTES = 32,
    LINE_BYTES = 2 * LIMIT_NAME_BYTES + 512 /* one name, all escaped, and the rest */
};

#define METRIC_ROW(id, name, type, help) \
    {#name, "# HELP " #name " " help "\n# TYPE " #name " " #type "\n"},
static const struct {
    const char *name, *heading;
} table[METRIC_COUNT] = {FOR_EACH_METRIC(METRIC_ROW)};

struct sample {
    const char *suffix, *labels;
    double value;
    STAILQ_ENTRY(sample) link;
};

struct scrape {
    struct arena arena;
    bool lacked_memory;
    STAILQ_HEAD(, sample) samples[METRIC_COUNT];

    /* How far the text has been read. */
    size_t next_metric;
    const struct sample *next_sample; /* of the metric before that */
    const char *unread;
    char line[LINE_BYTES];
};

struct scrape *scrape_new(void)
{
    struct scrape *scrape = calloc(1, sizeof *scrape);
    if (!scrape)
        return NULL;
    for (size_t id = 0; id < METRIC_COUNT; id++)
        STAILQ_INIT(&scrape->samples[id]);
    scrape->unread = "";
    return scrape;
}

void scrape_free(struct scrape *scrape)
{
    arena_free(&scrape->arena);
    free(scrape);
}

static void *allocate(struct scrape *scrape, size_t bytes)
{
    void *memory = arena_array(&scrape->arena, 1, bytes);
    scrape->lacked_memory |= !memory;
    return memory;
}

static const char *format_value(double value, char text[NUMBER_BYTES])
{
    if (isinf(value))
        return "+Inf";
    if (fabs(value) < 0x1p63 && value == trunc(value)) /* most are, and this is much faster */
        snprintf(text, NUMBER_BYTES, "%lld", (long long)value);
    else
        snprintf(text, NUMBER_BYTES, "%.15g", value);
    return text;
}

const char *scrape_label(struct scrape *scrape, const char *others, const char *name,
                         const char *value)
{
    size_t most = (others ? strlen(others) : 0) + strlen(name) + 2 * strlen(value) + sizeof ",=''";
    char *labels = allocate(scrape, most);
    if (!labels)
        return NULL;
    char *end = others ? stpcpy(stpcpy(labels, others), ",") : labels;
    end = stpcpy(stpcpy(end, name), "=\"");
    for (; *value; value++) {
        if (strchr("\\\"\n", *value))
            *end++ = '\\';
        *end++ = (char)(*value == '\n' ? 'n' : *value);
    }
    stpcpy(end, "\"");
    return labels;
}

const char *scrape_number_label(struct scrape *scrape, const char *others, const char *name,
                                double value)
{
    char text[NUMBER_BYTES];
    return scrape_label(scrape, others, name, format_value(value, text));
}

void scrape_add_part(struct scrape *scrape, enum metric_id metric, const char *suffix,
                     const char *labels, double value)
{
    struct sample *sample = allocate(scrape, sizeof *sample);
    if (!sample)
        return;
    *sample = (struct sample){suffix, labels, value};
    STAILQ_INSERT_TAIL(&scrape->samples[metric], sample, link);
}

void scrape_add(struct scrape *scrape, enum metric_id metric, const char *labels, double value)
{
    scrape_add_part(scrape, metric, "", labels, value);
}

bool scrape_is_whole(const struct scrape *scrape)
{
    return !scrape->lacked_memory;
}

/* A sample's line or a metric's heading. Empty at the end. */
static const char *next_text(struct scrape *scrape)
{
    const struct sample *sample = scrape->next_sample;
    if (sample) {
        char number[NUMBER_BYTES];
        const char *labels = sample->labels;
        snprintf(scrape->line, sizeof scrape->line, "%s%s%s%s%s %s\n",
                 table[scrape->next_metric - 1].name, sample->suffix, labels ? "{" : "",
                 labels ? labels : "", labels ? "}" : "", format_value(sample->value, number));
        scrape->next_sample = STAILQ_NEXT(sample, link);
        return scrape->line;
    }
    while (scrape->next_metric < METRIC_COUNT) {
        size_t id = scrape->next_metric++;
        if ((scrape->next_sample = STAILQ_FIRST(&scrape->samples[id])))
            return table[id].heading;
    }
    return "";
}

size_t scrape_read(struct scrape *scrape, char *buffer, size_t capacity)
{
    size_t filled = 0;
    while (filled < capacity && (*scrape->unread || *(scrape->unread = next_text(scrape)))) {
        size_t bytes = strnlen(scrape->unread, capacity - filled);
        memcpy(buffer + filled, scrape->unread, bytes);
        scrape->unread += bytes;
        filled += bytes;
    }
    return filled;
}
