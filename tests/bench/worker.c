#include "tests/bench/worker.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/bench/measure.h"
#include "tests/support/process.h"

struct worker {
    paramd_client *client;
    const struct workload *workload;
    size_t item_elements;
    int64_t *ids;    /* ID_BATCHES x variables x ids, with repeats: merging them is timed */
    float *gradient; /* variables x item_elements */
    float *pulled;   /* the same */
    struct paramd_pull_item *pulls;
    struct paramd_push_item *pushes;
    uint64_t steps;
    uint64_t keys; /* that each keyed variable should have */
    struct paramd_error error;
};

static void require_ok(const struct worker *worker, enum paramd_code code)
{
    if (code != PARAMD_OK)
        die("%s: %s", worker->workload->name, worker->error.message);
}

static paramd_variable *create_variable(struct worker *worker, size_t index)
{
    const struct workload *workload = worker->workload;
    char name[64];
    snprintf(name, sizeof name, "%s/%zu", workload->name, index);
    struct paramd_definition definition = {
        .name = name,
        .shape = (int64_t[]){workload->key ? PARAMD_KEYED : (int64_t)workload->rows,
                             (int64_t)workload->width},
        .rank = 2,
        .init = {PARAMD_INIT_NORMAL, .stddev = 0.01},
        .rule = workload->rule,
        .options = workload->options,
        .option_count = workload->options[1].name ? 2 : 1,
        .locking = workload->locking,
    };
    paramd_variable *variable;
    require_ok(worker, paramd_create(worker->client, &definition, &variable, &worker->error));
    return variable;
}

static size_t id_count(const struct workload *workload)
{
    return ID_BATCHES * workload->variables * workload->ids;
}

static int64_t *pushed_rows(const struct workload *workload)
{
    return (workload->zipf ? zipf_ids : uniform_ids)(workload->rows, id_count(workload));
}

int64_t *workload_ids(const struct workload *workload)
{
    int64_t *ids = pushed_rows(workload);
    for (size_t i = 0; workload->key && i < id_count(workload); i++)
        ids[i] = workload->key((uint64_t)ids[i]);
    return ids;
}

/* A pull makes the rows, and takes no step. */
static void make_keyed_rows(struct worker *worker)
{
    const struct workload *workload = worker->workload;
    int64_t *keys = allocate(workload->ids, sizeof *keys);
    while (worker->keys < workload->rows) {
        size_t left = workload->rows - worker->keys;
        size_t count = left < workload->ids ? left : workload->ids;
        fill_keys(keys, count, workload->key, worker->keys);
        for (size_t i = 0; i < workload->variables; i++) {
            struct paramd_pull_item item = {worker->pulls[i].variable, paramd_ids64(keys, count),
                                            worker->pulled, count * workload->width};
            require_ok(worker, paramd_pull(worker->client, &item, 1, &worker->error));
        }
        worker->keys += count;
    }
    free(keys);
}

struct worker *worker_new(paramd_client *client, const struct workload *workload)
{
    size_t variables = workload->variables;
    size_t elements = (workload->ids ? workload->ids : workload->rows) * workload->width;
    struct worker *worker = allocate(1, sizeof *worker);
    *worker = (struct worker){
        .client = client,
        .workload = workload,
        .item_elements = elements,
        .ids = workload_ids(workload),
        .gradient = allocate(variables * elements, sizeof(float)),
        .pulled = allocate(variables * elements, sizeof(float)),
        .pulls = allocate(variables, sizeof *worker->pulls),
        .pushes = allocate(variables, sizeof *worker->pushes),
    };
    fill_gradient(worker->gradient, variables * elements);
    for (size_t i = 0; i < variables; i++) {
        paramd_variable *variable = create_variable(worker, i);
        worker->pulls[i] = (struct paramd_pull_item){
            variable, .values = &worker->pulled[i * elements], .count = elements};
        worker->pushes[i] = (struct paramd_push_item){
            variable, .gradient = &worker->gradient[i * elements], .count = elements};
    }
    if (workload->key)
        make_keyed_rows(worker);
    return worker;
}

const char *worker_variable_name(const struct worker *worker, size_t index)
{
    return paramd_variable_name(worker->pulls[index].variable);
}

void worker_free(struct worker *worker)
{
    for (size_t i = 0; i < worker->workload->variables; i++)
        require_ok(worker,
                   paramd_drop(worker->client, worker_variable_name(worker, i), &worker->error));
    free(worker->ids);
    free(worker->gradient);
    free(worker->pulled);
    free(worker->pulls);
    free(worker->pushes);
    free(worker);
}

int64_t worker_spare_id(const struct worker *worker)
{
    const struct workload *workload = worker->workload;
    int64_t *rows = pushed_rows(workload);
    bool *pushed = allocate(workload->rows, sizeof *pushed);
    for (size_t i = 0; i < id_count(workload); i++)
        pushed[rows[i]] = true;
    size_t row = 0;
    while (row < workload->rows && pushed[row])
        row++;
    free(pushed);
    free(rows);
    if (!workload->ids || row == workload->rows)
        die("%s has no row to spare", workload->name);
    return workload->key ? workload->key(row) : (int64_t)row;
}

void worker_renew_keys(struct worker *worker)
{
    const struct workload *workload = worker->workload;
    fill_keys(worker->ids, id_count(workload), workload->key, worker->keys);
    worker->keys += id_count(workload) / workload->variables;
}

static void choose_ids(struct worker *worker, size_t push_batch, size_t pull_batch)
{
    size_t count = worker->workload->ids;
    size_t variables = worker->workload->variables;
    const int64_t *push_ids = &worker->ids[push_batch % ID_BATCHES * variables * count];
    const int64_t *pull_ids = &worker->ids[pull_batch % ID_BATCHES * variables * count];
    for (size_t i = 0; count && i < variables; i++) {
        worker->pushes[i].rows = paramd_ids64(&push_ids[i * count], count);
        worker->pulls[i].rows = paramd_ids64(&pull_ids[i * count], count);
    }
}

void worker_pull(struct worker *worker, size_t batch)
{
    choose_ids(worker, batch, batch);
    require_ok(worker, paramd_pull(worker->client, worker->pulls, worker->workload->variables,
                                   &worker->error));
}

void worker_push(struct worker *worker, size_t batch)
{
    choose_ids(worker, batch, batch);
    require_ok(worker, paramd_push(worker->client, worker->pushes, worker->workload->variables,
                                   &worker->error));
    worker->steps++;
}

void worker_count_others(struct worker *worker, uint64_t steps)
{
    worker->steps += steps;
}

void step_in_two_calls(struct worker *worker, size_t batch)
{
    worker_pull(worker, batch);
    worker_push(worker, batch);
}

void worker_warm_up(struct worker *worker)
{
    for (size_t batch = 0; batch < (worker->workload->ids ? ID_BATCHES : 10); batch++)
        step_in_two_calls(worker, batch);
}

void step_in_one_call(struct worker *worker, size_t batch)
{
    choose_ids(worker, batch, batch + 1);
    size_t count = worker->workload->variables;
    struct paramd_batch both = {worker->pushes, count, .pulls = worker->pulls, .pull_count = count};
    require_ok(worker, paramd_run(worker->client, &both, &worker->error));
    worker->steps++;
}

static void check_step_count(struct worker *worker, size_t index)
{
    const char *name = worker_variable_name(worker, index);
    struct paramd_description *description;
    require_ok(worker, paramd_describe(worker->client, name, &description, &worker->error));
    if (description->step != worker->steps)
        die("%s took %" PRIu64 " steps for %" PRIu64 " pushes", name, description->step,
            worker->steps);
    paramd_free(description);
}

static void check_step_pulls(struct worker *worker, step_fn *step, size_t elements)
{
    for (size_t i = 0; i < elements; i++)
        worker->pulled[i] = NAN;
    step(worker, 0);
    for (size_t i = 0; i < elements; i++)
        if (!isfinite(worker->pulled[i]))
            die("%s: a step pulled no number for element %zu", worker->workload->name, i);
}

void worker_check(struct worker *worker, step_fn *step)
{
    size_t width = worker->workload->width;
    size_t elements = worker->workload->variables * worker->item_elements;
    worker_pull(worker, 0);
    float *before = allocate(elements, sizeof *before);
    memcpy(before, worker->pulled, elements * sizeof *before);
    check_step_pulls(worker, step, elements);
    worker_pull(worker, 0);
    for (size_t i = 0; i < elements; i += width)
        if (memcmp(&before[i], &worker->pulled[i], width * sizeof *before) == 0)
            die("%s: a push left a row as it was",
                worker_variable_name(worker, i / worker->item_elements));
    free(before);
    for (size_t i = 0; i < worker->workload->variables; i++)
        check_step_count(worker, i);
    for (size_t i = 0; worker->workload->key && i < worker->workload->variables; i++)
        check_key_count(worker->client, worker_variable_name(worker, i), worker->keys);
}
