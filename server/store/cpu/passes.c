#include "server/store/cpu/passes.h"

#include <stdlib.h>

enum {
    SPLIT_FROM_ELEMENTS = 1 << 17, /* below this, waking a helper costs more than it saves */
    TASK_ELEMENTS = 1 << 14,
    FILL_TASK_ELEMENTS = 1 << 20 /* so that threads seldom fault in the same huge page */
};

static uint64_t pass_rows(const struct pass *pass)
{
    return pass->has_run ? pass->run_count : pass->ref_count;
}

/* One in a scattered row counts twice, since it takes at least that long. */
static uint64_t pass_elements(const struct pass *pass)
{
    return pass_rows(pass) * pass->variable->definition.width * (pass->has_run ? 1 : 2);
}

static int compare_rows(const void *a, const void *b)
{
    uint64_t left = ((const struct row_ref *)a)->row;
    uint64_t right = ((const struct row_ref *)b)->row;
    return (left > right) - (left < right);
}

/* A short pass on a variable that nobody else is using gains nothing from stripes. */
static bool may_go_alone(const struct pass *pass)
{
    enum { OWN_AND_THE_CATALOGS = 2 };
    const struct variable *variable = pass->variable;
    /* A dry run keeps to one order, so that its sum does. */
    return !pass->locked && !pass->update.step_squares &&
           variable->references == OWN_AND_THE_CATALOGS &&
           pass_elements(pass) < SPLIT_FROM_ELEMENTS &&
           variable->definition.locking != LOCKING_LOCK_FREE &&
           !variable->definition.push_rules.whole_tensor;
}

/* Grouped by stripe, a sparse pass takes each lock once instead of once a row. */
bool cpu_order_refs(struct pass *pass, struct arena *arena)
{
    if (pass->has_run) {
        qsort(pass->refs, pass->ref_count, sizeof *pass->refs, compare_rows);
        return true;
    }
    if ((pass->is_alone = may_go_alone(pass)))
        return true;
    struct row_ref *grouped =
        pass->spare_refs ? pass->spare_refs : arena_array(arena, pass->ref_count, sizeof *grouped);
    if (!grouped)
        return false;
    /* Local copies, which the stores cannot alias, stay in registers. */
    const struct row_ref *refs = pass->refs;
    size_t count = pass->ref_count;
    unsigned shift = pass->variable->stripe_shift;
    size_t mask = pass->variable->stripe_count - 1;
    uint32_t next[MAX_STRIPES + 1] = {0};
    for (size_t i = 0; i < count; i++)
        next[(refs[i].row >> shift & mask) + 1]++;
    for (size_t stripe = 1; stripe < MAX_STRIPES; stripe++)
        next[stripe] += next[stripe - 1];
    for (size_t i = 0; i < count; i++)
        grouped[next[refs[i].row >> shift & mask]++] = refs[i];
    pass->refs = grouped;
    return true;
}

static pthread_rwlock_t *lock_row(const struct pass *pass, uint64_t row)
{
    return pass->locked ? NULL : pass_lock(pass, row);
}

static void unlock_row(pthread_rwlock_t *lock)
{
    if (lock)
        pthread_rwlock_unlock(lock);
}

/* One task's jobs, which it points at one group of rows after another. */
struct visit {
    const struct pass *pass;
    const struct kernel_set *kernels;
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
    if (visit->update.weights)
        run_kernel(visit->kernels->run[visit->pass->kernel], &visit->update, rows);
    if (visit->gather.weights)
        run_kernel(visit->kernels->run[KERNEL_GATHER], &visit->gather, rows);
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
        pthread_rwlock_t *lock = lock_row(pass, refs[0].row);
        visit_rows(visit, (struct rows){refs, .count = count, pass->ref_count - begin});
        unlock_row(lock);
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
        visit->update.input = pass->update.input;
        for (; next < pass->ref_count && pass->refs[next].row == row && named; next++)
            visit_rows(visit, (struct rows){NULL, pass->refs[next], 1});
    }
}

/* `position` is that of its first row in the run. */
static void visit_span(struct visit *visit, struct row_span span, uint64_t position)
{
    const struct pass *pass = visit->pass;
    const struct row_index *index = &pass->variable->index;
    /* Random numbers follow the ids, which are consecutive only within a block of the placement. */
    bool random = pass_is_random(pass);
    unsigned shift = pass->variable->stripe_shift;
    if (random && index->block_shift < shift)
        shift = index->block_shift;
    for (uint64_t row = span.first, end = row + span.count; row < end;) {
        uint64_t block_end = ((row >> shift) + 1) << shift;
        if (block_end > end)
            block_end = end;
        struct row_ref first = {row, position + row - span.first,
                                random ? row_index_id(index, row) : 0};
        pthread_rwlock_t *lock = lock_row(pass, row);
        if (pass->refs)
            visit_with_gaps(visit, first, block_end);
        else
            visit_rows(visit, (struct rows){NULL, first, block_end - row});
        unlock_row(lock);
        row = block_end;
    }
}

static void visit_run(struct visit *visit, uint64_t position, uint64_t end)
{
    while (position < end) {
        struct row_span span = pass_span(visit->pass, position, end - position);
        visit_span(visit, span, position);
        position += span.count;
    }
}

struct split {
    const struct pass *pass;
    const struct kernel_set *kernels;
    uint64_t rows;
    uint64_t task_rows;
};

/* Two tasks that shared a stripe would take turns at its lock, so a boundary moves if it can. */
static size_t next_stripe_from(const struct split *split, size_t at)
{
    const struct pass *pass = split->pass;
    for (size_t i = at; !pass->locked && at && i < at + split->task_rows; i++)
        if (i == pass->ref_count || variable_stripe(pass->variable, pass->refs[i].row) !=
                                        variable_stripe(pass->variable, pass->refs[at - 1].row))
            return i;
    return at;
}

static void run_task(const void *context, size_t task)
{
    const struct split *split = context;
    const struct pass *pass = split->pass;
    uint64_t begin = task * split->task_rows;
    uint64_t end = begin + split->task_rows < split->rows ? begin + split->task_rows : split->rows;
    struct visit visit = {pass, split->kernels, pass->update, pass->gather};
    visit.update.coefficients = visit.gather.coefficients = &pass->coefficients;
    struct kernel_scope scope = kernels_enter(pass->variable->definition.locking != LOCKING_MUTEX);
    pthread_rwlock_t *all_stripes = pass->locked ? NULL : &pass->variable->all_stripes;
    if (all_stripes)
        lock_counting_waits(&pass->variable->stats, all_stripes, pass->is_alone);
    if (pass->is_alone)
        visit_rows(&visit, (struct rows){pass->refs, .count = pass->ref_count});
    else if (pass->has_run)
        visit_run(&visit, begin, end);
    else
        visit_refs(&visit, next_stripe_from(split, begin), next_stripe_from(split, end));
    unlock_row(all_stripes);
    kernels_leave(scope);
}

void cpu_run_pass(const struct pass *pass, const struct instruction_set *set,
                  struct thread_pool *pool)
{
    const struct definition *definition = &pass->variable->definition;
    const struct kernel_set *const *kernels =
        definition->locking == LOCKING_LOCK_FREE ? atomic_kernels : set->kernels;
    size_t width = definition->width;
    uint64_t rows = pass_rows(pass);
    struct split split = {pass, kernels[variable_precision(pass->variable)], rows, rows};
    /* A dry run stays on one thread, so that its sum has one order. */
    if (pass_elements(pass) >= SPLIT_FROM_ELEMENTS && !pass->update.step_squares &&
        !pass->unhurried) {
        bool fills_pages = pass->update.initializer && pass->has_run;
        split.task_rows = ((fills_pages ? FILL_TASK_ELEMENTS : TASK_ELEMENTS) + width - 1) / width;
    }
    if (rows)
        thread_pool_run(pool, run_task, &split, (rows + split.task_rows - 1) / split.task_rows);
}

struct together {
    const struct pass *const *passes;
    const struct instruction_set *set;
    struct thread_pool *pool;
};

static void run_whole_pass(const void *context, size_t index)
{
    const struct together *together = context;
    cpu_run_pass(together->passes[index], together->set, together->pool);
}

void cpu_run_together(const struct pass *const *passes, size_t count,
                      const struct instruction_set *set, struct thread_pool *pool)
{
    struct together together = {passes, set, pool};
    uint64_t all = 0;
    bool has_large = false;
    for (size_t i = 0; i < count; i++) {
        all += pass_elements(passes[i]);
        has_large |= pass_elements(passes[i]) >= SPLIT_FROM_ELEMENTS;
    }
    if (all >= SPLIT_FROM_ELEMENTS && !has_large)
        thread_pool_run(pool, run_whole_pass, &together, count);
    else
        for (size_t i = 0; i < count; i++)
            run_whole_pass(&together, i);
}
