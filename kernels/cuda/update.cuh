/* The bodies of the kernels that push and write: one pass, with every stage fused into it. */
#ifndef KERNELS_CUDA_UPDATE_CUH
#define KERNELS_CUDA_UPDATE_CUH

#include "kernels/cuda/row_facts.cuh"

/*
 * A formula works on these copies. The compiler cannot tell that the arrays are apart, so in place
 * each load would wait for the store before it.
 */
struct copies {
    vec weights;
    vec slots[MAX_SLOTS];
};

/* A compare-and-swap has to be in place, so the atomic target makes no copies. */
KERNEL_INLINE struct place check_out(struct copies *copies, struct arrays *arrays,
                                     const struct job *job, struct site site, bool staged)
{
    if (ATOMIC) {
        *arrays = {(real *)job->weights,
                   {(real *)job->slots[0], (real *)job->slots[1], (real *)job->slots[2]}};
        return {arrays, site.stored, LANES};
    }
    copies->weights = staged ? load_weights(job, site) : load(job->weights, site.stored, site);
    arrays->weights = copies->weights.lane;
    UNROLLED
    for (size_t s = 0; s < MAX_SLOTS; s++) {
        copies->slots[s] = load(job->slots[s], site.stored, site);
        arrays->slots[s] = copies->slots[s].lane;
    }
    return {arrays, 0, LANES};
}

KERNEL_INLINE void check_in(const struct copies *copies, const struct job *job, struct site site,
                            bool staged)
{
    if (ATOMIC)
        return;
    if (staged && has_halves(job))
        store_weights(job, site, saturated(copies->weights, job->storage));
    else
        store(job->weights, site.stored, site, copies->weights);
    UNROLLED
    for (size_t s = 0; s < MAX_SLOTS; s++)
        store(job->slots[s], site.stored, site, copies->slots[s]);
}

KERNEL_INLINE void run_plain(const struct cuda_job *work, element_fn *update, row_fn *before_row,
                             unsigned traits)
{
    const struct job *job = &work->job;
    struct constants c = constants_of(&work->coefficients);
    walk(
        work,
        [&](struct team team, struct row_ref row) {
            if (before_row)
                c.row = run_row_hook(work, team, row, NULL, before_row, traits);
        },
        [&](struct site site) {
            struct copies copies;
            struct arrays arrays;
            vec input = load(job->input, site.given, site);
            update(input, check_out(&copies, &arrays, job, site, false), &c);
            check_in(&copies, job, site, false);
        });
}

static __device__ __noinline__ vec noise_at(double scale, uint64_t key, struct element_id first,
                                            size_t width)
{
    double normals[LANES];
    random_normals(key, first, width, LANES, normals);
    vec noise;
    FOR_LANES(i)
        noise.lane[i] = (real)(scale * normals[i]);
    return noise;
}

/* The host adds up the warps' sums in order, so that a dry run always gives the same number. */
KERNEL_INLINE void report_squares(const struct cuda_job *work, double squares)
{
    UNROLLED
    for (int half = CUDA_WARP_THREADS / 2; half; half /= 2)
        squares += __shfl_xor_sync(~0U, squares, half);
    if (threadIdx.x % CUDA_WARP_THREADS == 0)
        work->job.step_squares[thread_number(work) / CUDA_WARP_THREADS] = squares;
}

/* Runs `formula` between the stages, or if there is none, `write`. */
KERNEL_INLINE void run_staged(const struct cuda_job *work, step_fn *formula, element_fn *write,
                              row_fn *before_row, unsigned traits)
{
    const struct job *job = &work->job;
    const struct stages *stages = &job->stages;
    struct constants c = constants_of(&work->coefficients);
    struct row_penalty penalty = {};
    real average_rate = 0;
    bool dry = !ATOMIC && job->step_squares;
    bool averages = !ATOMIC && job->average && !dry;
    double squares = 0;

    auto begin = [&](struct team team, struct row_ref row) {
        if (formula)
            penalty = measure_row_penalty(work, team, row);
        if (before_row)
            c.row = run_row_hook(work, team, row, &penalty, before_row, traits);
        if (averages)
            average_rate = count_average(job, team, row);
    };
    auto visit = [&](struct site site) {
        vec noise = vec_splat(0);
        if (formula && stages->noise != 0)
            noise = noise_at(stages->noise, stages->key, first_element(job, site), job->width);
        struct copies copies;
        struct arrays arrays;
        vec input = load(job->input, site.given, site);
        struct place at = check_out(&copies, &arrays, job, site, true);
        if (formula) {
            vec g = penalized(job, penalty, site, input, cell_load(weight(at)));
            vec step = staged_step(g, noise, at, stages, formula, traits, &c);
            if (dry) {
                FOR_LANES(i)
                    squares += i < site.lanes ? (double)step.lane[i] * step.lane[i] : 0;
                return;
            }
            store(job->saved_step, site.stored, site, -step);
            store(job->saved_grad, site.stored, site, input);
        } else {
            write(input, at, &c);
        }
        if (averages)
            store(job->average, site.stored, site,
                  toward(load(job->average, site.stored, site), cell_load(weight(at)),
                         vec_splat(average_rate)));
        check_in(&copies, job, site, true);
    };
    walk(work, begin, visit);
    if (formula && dry)
        report_squares(work, squares);
}

#endif
