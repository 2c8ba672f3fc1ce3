#include "tests/bench/ballast.h"

#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "common/placement.h"
#include "tests/bench/measure.h"
#include "tests/bench/samples.h"
#include "tests/support/process.h"

enum { ARRAYS = 3, WIDTH = 64, ROW_BYTES = WIDTH * sizeof(float), BATCH_ROWS = 1 << 15, PULLS = 3 };

static const char *const slots[ARRAYS] = {NULL, "m", "v"};

struct ballast {
    paramd_client *client;
    paramd_variable *variable;
    size_t rows;
    int64_t *ids;
    bool is_keyed;
    uint64_t *values; /* room for one array of f32, in the words that are hashed */
    uint64_t hashes[ARRAYS];
};

static void pull(struct ballast *ballast, const char *slot, size_t first, size_t count,
                 bool makes_rows)
{
    struct paramd_pull_item item = {ballast->variable,
                                    ballast->is_keyed ? paramd_ids64(&ballast->ids[first], count)
                                                      : paramd_range((int64_t)first, count),
                                    ballast->values,
                                    count * WIDTH,
                                    .slot = slot,
                                    .read_only = ballast->is_keyed && !makes_rows};
    struct paramd_error error;
    must(paramd_pull(ballast->client, &item, 1, &error), &error);
}

static uint64_t hash_array(struct ballast *ballast, size_t array)
{
    memset(ballast->values, 0, ballast->rows * ROW_BYTES);
    pull(ballast, slots[array], 0, ballast->rows, false);
    uint64_t hash = 0;
    for (size_t i = 0; i < ballast->rows * ROW_BYTES / sizeof(uint64_t); i++)
        hash += mix_bits(ballast->values[i] + i * GOLDEN_RATIO_64);
    return hash;
}

/* Each row's random weights are its gradient, so the slots differ from row to row too. */
static void push_to_every_row(struct ballast *ballast)
{
    for (size_t first = 0; first < ballast->rows; first += BATCH_ROWS) {
        size_t count = ballast->rows - first < BATCH_ROWS ? ballast->rows - first : BATCH_ROWS;
        pull(ballast, NULL, first, count, true);
        struct paramd_push_item item = {ballast->variable,
                                        paramd_ids64(&ballast->ids[first], count), ballast->values,
                                        count * WIDTH};
        struct paramd_error error;
        must(paramd_push(ballast->client, &item, 1, &error), &error);
    }
}

struct ballast *ballast_new(paramd_client *client, double bytes, key_fn *key)
{
    size_t rows = (size_t)bytes / ARRAYS / ROW_BYTES;
    struct ballast *ballast = allocate(1, sizeof *ballast);
    *ballast = (struct ballast){client, .rows = rows, allocate(rows, sizeof(int64_t)), key != NULL,
                                allocate(rows, ROW_BYTES)};
    for (size_t row = 0; row < rows; row++)
        ballast->ids[row] = key ? key(row) : (int64_t)row;
    struct paramd_definition definition = {
        .name = "ballast",
        .shape = (int64_t[]){key ? PARAMD_KEYED : (int64_t)rows, WIDTH},
        .rank = 2,
        .init = {PARAMD_INIT_NORMAL, .stddev = 0.01},
        .rule = "lazy_adam",
        .options = &(struct paramd_option){"lr", 0.001},
        .option_count = 1,
    };
    struct paramd_error error;
    must(paramd_create(client, &definition, &ballast->variable, &error), &error);
    push_to_every_row(ballast);
    for (size_t array = 0; array < ARRAYS; array++)
        ballast->hashes[array] = hash_array(ballast, array);
    return ballast;
}

void ballast_free(struct ballast *ballast)
{
    free(ballast->ids);
    free(ballast->values);
    free(ballast);
}

double ballast_bytes(const struct ballast *ballast)
{
    return (double)ballast->rows * (ARRAYS * ROW_BYTES + (ballast->is_keyed ? 8 : 0));
}

double ballast_pull_rate(struct ballast *ballast)
{
    struct samples times = {0};
    for (size_t i = 0; i < PULLS; i++) {
        double start = clock_now();
        pull(ballast, NULL, 0, ballast->rows, false);
        samples_add(&times, clock_now() - start);
    }
    return (double)ballast->rows * ROW_BYTES / samples_median(&times);
}

void ballast_check(struct ballast *ballast)
{
    for (size_t array = 0; array < ARRAYS; array++)
        if (hash_array(ballast, array) != ballast->hashes[array])
            die("the table has other values in '%s' than it began with",
                array ? slots[array] : "weights");
    if (ballast->is_keyed)
        check_key_count(ballast->client, paramd_variable_name(ballast->variable), ballast->rows);
}
