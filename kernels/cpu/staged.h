/*
 * The loop for a push with stages, a dry run, and anything on 16-bit weights.
 *
 * It goes through the rows in tiles that fit the L1 cache, so memory is still passed over once.
 * Only the loop over a tile is compiled for each rule; all else here is shared.
 */
#ifndef KERNELS_CPU_STAGED_H
#define KERNELS_CPU_STAGED_H

#include "kernels/cpu/elements.h"
#include "kernels/rules/random.h"
#include "kernels/rules/stages.h"

struct tile {
    size_t length;
    struct arrays arrays;
    const void *input;
    real row; /* from the rule's row hook */

    /* Of the penalty: one each for the row, unless there is one for each column. */
    real factor, peak;
    const real *factors, *peaks;

    const real *noise; /* each of these may be NULL */
    real *saved_step;
    real *saved_grad;
};

typedef void tile_fn(const struct tile *tile, const struct job *job);

KERNEL_INLINE vec tile_gradient(const struct tile *tile, enum penalty penalty, struct place at)
{
    vec g = load_at(tile->input, at.offset, at.lanes);
    if (!penalty)
        return g;
    vec factor =
        tile->factors ? load_at(tile->factors, at.offset, at.lanes) : vec_splat(tile->factor);
    vec peak = tile->peaks ? load_at(tile->peaks, at.offset, at.lanes) : vec_splat(tile->peak);
    return with_penalty(g, cell_load(weight(at)), penalty, factor, peak);
}

KERNEL_INLINE void staged_elements(const struct tile *tile, const struct stages *stages,
                                   struct place at, step_fn *formula, unsigned traits,
                                   const struct constants *c)
{
    vec step =
        staged_step(tile_gradient(tile, stages->penalty, at),
                    load_at(tile->noise, at.offset, at.lanes), at, stages, formula, traits, c);
    if (tile->saved_step)
        vec_store(tile->saved_step + at.offset, -step, at.lanes);
    if (tile->saved_grad)
        vec_store(tile->saved_grad + at.offset, load_at(tile->input, at.offset, at.lanes),
                  at.lanes);
}

KERNEL_INLINE void rule_tile(const struct tile *shared, const struct job *job, step_fn *formula,
                             unsigned traits)
{
    const struct tile tile = *shared;
    const struct stages stages = job->stages;
    struct constants c = constants_of(job->coefficients);
    c.row = vec_splat(tile.row);
    FOR_VECTORS(tile.length, staged_elements(&tile, &stages, (struct place){&tile.arrays, i, lanes},
                                             formula, traits, &c));
}

KERNEL_INLINE void write_tile(const struct tile *tile, const struct job *job, element_fn *write)
{
    struct constants c = constants_of(job->coefficients);
    c.row = vec_splat(tile->row);
    FOR_VECTORS(tile->length,
                write(load_at(tile->input, i, lanes), (struct place){&tile->arrays, i, lanes}, &c));
}

static inline real *element_at(void *array, size_t offset)
{
    return array ? (real *)array + offset : NULL;
}

/* The tile `done` elements into a span. 16-bit weights are widened into `scratch`. */
static void tile_move(struct tile *tile, const struct job *job, struct row_ref start, size_t done,
                      size_t length, real *scratch)
{
    size_t offset = start.row * job->width + done;
    tile->length = length - done < TILE ? length - done : TILE;
    tile->input = input_at(job, start.position * job->width + done);
    tile->arrays.weights = job->storage ? scratch : element_at(job->weights, offset);
    if (job->storage)
        half_widen(job->storage, (uint16_t *)job->weights + offset, scratch, tile->length);
    for (size_t s = 0; s < MAX_SLOTS; s++)
        tile->arrays.slots[s] = element_at(job->slots[s], offset);
    tile->factors = element_at(job->column_factors, done);
    tile->peaks = element_at(job->column_peaks, done);
    tile->saved_step = element_at(job->saved_step, offset);
    tile->saved_grad = element_at(job->saved_grad, offset);
}

static void measure_row_penalty(struct tile *tile, const struct job *job, struct row_ref row)
{
    real scratch[TILE];
    struct weight_group group = {0};
    for (size_t done = 0; done < job->width; done += TILE) {
        tile_move(tile, job, row, done, job->width, scratch);
        for (size_t i = 0; i < tile->length; i++)
            group_add(&group, tile->arrays.weights[i]);
    }
    tile->arrays.weights = NULL;
    tile->factor = (real)group_factor(&group, job->stages.penalty, job->stages.penalty_scale);
    tile->peak = (real)group.peak;
}

static real row_mean_square(struct tile tile, const struct job *job, struct row_ref row)
{
    enum penalty penalty = job->stages.penalty;
    if (!penalty)
        return sum_of_squares(input_at(job, row.position * job->width), job->width, NULL) /
               (real)job->width;
    real scratch[TILE];
    real gradient[TILE];
    real sum = 0;
    for (size_t done = 0; done < job->width; done += TILE) {
        tile_move(&tile, job, row, done, job->width, scratch);
        FOR_VECTORS(tile.length,
                    vec_store(gradient + i,
                              tile_gradient(&tile, penalty, (struct place){&tile.arrays, i, lanes}),
                              lanes));
        sum += sum_of_squares(gradient, tile.length, NULL);
    }
    return sum / (real)job->width;
}

/* The tile works on copies, which are thrown away. */
static void dry_run_tile(struct tile tile, const struct job *job, tile_fn *run)
{
    real copies[1 + MAX_SLOTS][TILE];
    real steps[TILE];
    size_t bytes = tile.length * sizeof(real);
    tile.arrays.weights = memcpy(copies[MAX_SLOTS], tile.arrays.weights, bytes);
    for (size_t s = 0; s < MAX_SLOTS && tile.arrays.slots[s]; s++)
        tile.arrays.slots[s] = memcpy(copies[s], tile.arrays.slots[s], bytes);
    tile.saved_step = memset(steps, 0, bytes);
    tile.saved_grad = NULL;
    run(&tile, job);
    double sum = 0;
    for (size_t i = 0; i < tile.length; i++)
        sum += (double)steps[i] * steps[i];
    *job->step_squares += sum;
}

static void store_narrow(const struct job *job, const struct tile *tile, size_t offset,
                         struct element_id first)
{
    uint16_t *stored = (uint16_t *)job->weights + offset;
    real *x = tile->arrays.weights;
    FOR_VECTORS(tile->length,
                vec_store(x + i, saturated(vec_load(x + i, lanes), job->storage), lanes));
    if (!job->stages.stochastic) {
        half_narrow(job->storage, tile->arrays.weights, stored, tile->length);
        return;
    }
    uint16_t random[TILE];
    random_words(job->stages.key, first, job->width, tile->length, random);
    half_narrow_randomly(job->storage, tile->arrays.weights, random, stored, tile->length);
}

static void update_average(real *average, const real *weights, size_t length, double rate)
{
    FOR_VECTORS(length, vec_store(average + i,
                                  toward(load_at(average, i, lanes), load_at(weights, i, lanes),
                                         vec_splat((real)rate)),
                                  lanes));
}

static void staged_span(struct tile tile, const struct job *job, struct row_ref start,
                        size_t length, tile_fn *run)
{
    const struct stages *stages = &job->stages;
    bool averages = job->average && !job->step_squares;
    double rate =
        averages ? average_rate(stages->average, ++((uint64_t *)job->average_counts)[start.row])
                 : 0;
    real scratch[TILE];
    real noise[TILE];
    for (size_t done = 0; done < length; done += TILE) {
        size_t offset = start.row * job->width + done;
        struct element_id first = {start.id + done / job->width, done % job->width};
        tile_move(&tile, job, start, done, length, scratch);
        if (stages->noise != 0) {
            double normals[TILE];
            random_normals(stages->key, first, job->width, tile.length, normals);
            for (size_t i = 0; i < tile.length; i++)
                noise[i] = (real)(stages->noise * normals[i]);
            tile.noise = noise;
        }
        if (job->step_squares) {
            dry_run_tile(tile, job, run);
            continue;
        }
        run(&tile, job);
        if (averages)
            update_average(element_at(job->average, offset), tile.arrays.weights, tile.length,
                           rate);
        if (job->storage)
            store_narrow(job, &tile, offset, first);
    }
}

static void run_staged(const struct job *job, tile_fn *run, row_fn *before_row, unsigned traits)
{
    enum penalty penalty = job->stages.penalty;
    bool by_rows = job->refs || before_row || job->average || penalty > PENALTY_L2;
    size_t ahead = rows_ahead(job);
    for (size_t r = 0; r < (by_rows ? job->count : 1); r++) {
        struct row_ref ref = row_at(job, r);
        prefetch_ref(job, coming_ref(job, r + ahead));
        struct tile tile = {.factor = (real)job->stages.penalty_scale};
        if (penalty_by_rows(penalty))
            measure_row_penalty(&tile, job, ref);
        if (before_row) {
            struct row_place row = {job->row_state, ref.row, .dry = job->step_squares};
            if (traits & NEEDS_MEAN_SQUARE)
                row.mean_square = row_mean_square(tile, job, ref);
            tile.row = before_row(row, job->coefficients);
        }
        staged_span(tile, job, ref, by_rows ? job->width : job->count * job->width, run);
    }
}

#endif
