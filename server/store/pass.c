#include "server/store/pass.h"

#include <stdlib.h>

enum {
    SPLIT_FROM_ELEMENTS = 1 << 17, /* below this, waking a helper costs more than it saves */
    TASK_ELEMENTS = 1 << 14
};

static int compare_rows(const void *a, const void *b)
{
    uint64_t left = ((const struct row_ref *)a)->row;
    uint64_t right = ((const struct row_ref *)b)->row;
    return (left > right) - (left < right);
}

/* Grouped by stripe, a sparse pass takes each lock once instead of once a row. */
bool pass_order_refs(struct pass *pass, struct arena *arena)
{
    if (pass->has_run) {
        qsort(pass->refs, pass->ref_count, sizeof *pass->refs, compare_rows);
        return true;
    }
    struct row_ref *grouped = arena_array(arena, pass->ref_count, sizeof *grouped);
    if (!grouped)
        return false;
    size_t next[MAX_STRIPES + 1] = {0};
    for (size_t i = 0; i < pass->ref_count; i++)
        next[variable_stripe(pass->variable, pass->refs[i].row) + 1]++;
    for (size_t stripe = 1; stripe < MAX_STRIPES; stripe++)
        next[stripe] += next[stripe - 1];
    for (size_t i = 0; i < pass->ref_count; i++)
        grouped[next[variable_stripe(pass->variable, pass->refs[i].row)]++] = pass->refs[i];
    pass->refs = grouped;
    return true;
}

pthread_rwlock_t *pass_lock(const struct pass *pass, uint64_t row)
{
    const struct variable *variable = pass->variable;
    pthread_rwlock_t *lock = &variable->stripes[variable_stripe(variable, row)].lock;
    /* Weights that are solved from two slots would stay far off if a race lost one slot's update.
     */
    bool solved = pass->is_push && variable->definition.optimizer.rule->sets_weights;
    if (pass->update && !pass->step_squares &&
        (variable->definition.locking == LOCKING_MUTEX || solved))
        pthread_rwlock_wrlock(lock);
    else
        pthread_rwlock_rdlock(lock);
    return lock;
}

struct job pass_update_job(const struct pass *pass)
{
    struct job job = pass->is_push ? pass->variable->arrays : variable_weights(pass->variable);
    job.input = pass->input;
    job.coefficients = &pass->step.coefficients;
    job.stages = pass->step.stages;
    job.step_squares = pass->step_squares;
    return job;
}

/* One task's jobs, which it points at one group of rows after another. */
struct visit {
    const struct pass *pass;
    struct job update;
    struct job gather;
};

struct rows {
    const struct row_ref *refs;
    struct row_ref first;
    size_t count;
    size_t refs_ahead;
};

static void run_kernel(kernel_fn *kernel, struct job *job, struct rows rows)
{
    job->refs = rows.refs;
    job->first = rows.first;
    job->count = rows.count;
    job->refs_ahead = rows.refs_ahead;
    kernel(job);
}

/* Their stripe is locked. */
static void visit_rows(struct visit *visit, struct rows rows)
{
    if (visit->pass->update)
        run_kernel(visit->pass->update, &visit->update, rows);
    if (visit->gather.weights)
        run_kernel(visit->pass->variable->kernels->gather, &visit->gather, rows);
}

static void visit_refs(struct visit *visit, size_t begin, size_t end)
{
    const struct pass *pass = visit->pass;
    while (begin < end) {
        const struct row_ref *refs = &pass->refs[begin];
        size_t stripe = variable_stripe(pass->variable, refs[0].row);
        size_t count = 1;
        while (begin + count < end && variable_stripe(pass->variable, refs[count].row) == stripe)
            count++;
        begin += count;
        pthread_rwlock_t *lock = pass_lock(pass, refs[0].row);
        visit_rows(visit, (struct rows){refs, .count = count, pass->ref_count - begin});
        pthread_rwlock_unlock(lock);
    }
}

static size_t first_ref_from(const struct pass *pass, uint64_t row)
{
    size_t low = 0;
    for (size_t high = pass->ref_count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (pass->refs[middle].row < row)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Every row from `first` to `end`: the named ones with their input, those between with zeros. */
static void visit_with_gaps(struct visit *visit, struct row_ref first, uint64_t end)
{
    const struct pass *pass = visit->pass;
    uint64_t row = first.row;
    for (size_t next = first_ref_from(pass, row); row < end; row++) {
        bool named = next < pass->ref_count && pass->refs[next].row < end;
        uint64_t gap_end = named ? pass->refs[next].row : end;
        visit->update.input = NULL;
        if (row < gap_end)
            visit_rows(visit,
                       (struct rows){NULL, {row, 0, first.id + row - first.row}, gap_end - row});
        row = gap_end;
        visit->update.input = pass->input;
        for (; next < pass->ref_count && pass->refs[next].row == row && named; next++)
            visit_rows(visit, (struct rows){NULL, pass->refs[next], 1});
    }
}

static void visit_run(struct visit *visit, uint64_t row, uint64_t end)
{
    const struct pass *pass = visit->pass;
    const struct row_index *index = &pass->variable->index;
    /* Random numbers follow the ids, which are consecutive only within a block of the placement. */
    bool random = pass->update && (pass->step.stages.noise != 0 || visit->update.storage);
    unsigned shift = pass->variable->stripe_shift;
    if (random && index->block_shift < shift)
        shift = index->block_shift;
    while (row < end) {
        uint64_t block_end = ((row >> shift) + 1) << shift;
        if (block_end > end)
            block_end = end;
        struct row_ref first = {row, row - pass->run_first,
                                random ? row_index_global(index, row) : 0};
        pthread_rwlock_t *lock = pass_lock(pass, row);
        if (pass->refs)
            visit_with_gaps(visit, first, block_end);
        else
            visit_rows(visit, (struct rows){NULL, first, block_end - row});
        pthread_rwlock_unlock(lock);
        row = block_end;
    }
}

struct split {
    const struct pass *pass;
    uint64_t rows;
    uint64_t task_rows;
};

static void run_task(const void *context, size_t task)
{
    const struct split *split = context;
    const struct pass *pass = split->pass;
    uint64_t begin = task * split->task_rows;
    uint64_t end = begin + split->task_rows < split->rows ? begin + split->task_rows : split->rows;
    struct visit visit = {pass, pass_update_job(pass), pass->source};
    visit.gather.output = pass->output;
    visit.gather.coefficients = &pass->step.coefficients;
    struct kernel_scope scope = kernels_enter(pass->variable->definition.locking != LOCKING_MUTEX);
    if (pass->has_run)
        visit_run(&visit, pass->run_first + begin, pass->run_first + end);
    else
        visit_refs(&visit, begin, end);
    kernels_leave(scope);
}

void pass_run(const struct pass *pass, struct workers *workers)
{
    size_t width = pass->variable->definition.width;
    uint64_t rows = pass->has_run ? pass->run_count : pass->ref_count;
    struct split split = {pass, rows, rows};
    /* A dry run stays on one thread, so that its sum has one order. */
    if (rows * width >= SPLIT_FROM_ELEMENTS && !pass->step_squares)
        split.task_rows = (TASK_ELEMENTS + width - 1) / width;
    if (rows)
        workers_run(workers, run_task, &split, (rows + split.task_rows - 1) / split.task_rows);
}
