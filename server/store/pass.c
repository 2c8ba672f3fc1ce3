#include "server/store/pass.h"

#include <stdlib.h>
#include <string.h>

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

static pthread_rwlock_t *lock_stripe(const struct pass *pass, uint64_t row)
{
    const struct variable *variable = pass->variable;
    pthread_rwlock_t *lock = &variable->stripes[variable_stripe(variable, row)].lock;
    if (pass->update && variable->definition.locking == LOCKING_MUTEX)
        pthread_rwlock_wrlock(lock);
    else
        pthread_rwlock_rdlock(lock);
    return lock;
}

/* `job` names the rows, whose stripe is locked, and the input. */
static void run_kernels(const struct pass *pass, struct job job)
{
    const struct variable *variable = pass->variable;
    job.width = variable->definition.width;
    if (pass->update) {
        struct job update = job;
        update.weights = variable->weights;
        memcpy(update.slots, variable->slots, sizeof update.slots);
        update.coefficients = &pass->coefficients;
        pass->update(&update);
    }
    if (pass->source) {
        job.weights = pass->source;
        job.output = pass->output;
        variable->kernels->gather(&job);
    }
}

static void visit_refs(const struct pass *pass, size_t begin, size_t end)
{
    while (begin < end) {
        const struct row_ref *refs = &pass->refs[begin];
        size_t stripe = variable_stripe(pass->variable, refs[0].row);
        size_t count = 1;
        while (begin + count < end && variable_stripe(pass->variable, refs[count].row) == stripe)
            count++;
        begin += count;
        pthread_rwlock_t *lock = lock_stripe(pass, refs[0].row);
        run_kernels(pass, (struct job){.refs = refs,
                                       .count = count,
                                       .refs_ahead = pass->ref_count - begin,
                                       .input = pass->input});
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

/* Every row of [row, end): the named ones with their input, those between with zeros. */
static void visit_with_gaps(const struct pass *pass, uint64_t row, uint64_t end)
{
    for (size_t next = first_ref_from(pass, row); row < end; row++) {
        bool named = next < pass->ref_count && pass->refs[next].row < end;
        uint64_t gap_end = named ? pass->refs[next].row : end;
        if (row < gap_end)
            run_kernels(pass, (struct job){.first = {row}, .count = gap_end - row});
        row = gap_end;
        for (; next < pass->ref_count && pass->refs[next].row == row && named; next++)
            run_kernels(pass,
                        (struct job){.first = pass->refs[next], .count = 1, .input = pass->input});
    }
}

static void visit_run(const struct pass *pass, uint64_t row, uint64_t end)
{
    unsigned shift = pass->variable->stripe_shift;
    while (row < end) {
        uint64_t block_end = ((row >> shift) + 1) << shift;
        if (block_end > end)
            block_end = end;
        pthread_rwlock_t *lock = lock_stripe(pass, row);
        if (pass->refs)
            visit_with_gaps(pass, row, block_end);
        else
            run_kernels(pass, (struct job){.first = {row, row - pass->run_first},
                                           .count = block_end - row,
                                           .input = pass->input});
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
    struct kernel_scope scope = kernels_enter(pass->variable->definition.locking != LOCKING_MUTEX);
    if (pass->has_run)
        visit_run(pass, pass->run_first + begin, pass->run_first + end);
    else
        visit_refs(pass, begin, end);
    kernels_leave(scope);
}

void pass_run(const struct pass *pass, struct workers *workers)
{
    size_t width = pass->variable->definition.width;
    uint64_t rows = pass->has_run ? pass->run_count : pass->ref_count;
    struct split split = {pass, rows, rows};
    if (rows * width >= SPLIT_FROM_ELEMENTS)
        split.task_rows = (TASK_ELEMENTS + width - 1) / width;
    if (rows)
        workers_run(workers, run_task, &split, (rows + split.task_rows - 1) / split.task_rows);
}
