#include "server/store/cuda/pieces.h"

#include <string.h>

enum {
    PIECE_JOBS = 2, /* an update and a gather */
    PIECE_PADDING_BYTES = 16 * STAGE_ALIGNMENT,
    DRY_RUN_BYTES = CUDA_DRY_RUN_BLOCKS * CUDA_BLOCK_WARPS * sizeof(double)
};

/* The next rows of a pass. */
struct piece {
    struct stage *stage;
    const struct pass *pass;
    bool of_refs;
    uint64_t first; /* among the refs, or in the run */
    size_t count;
    uint64_t first_row; /* where a piece of the run is stored */
};

static size_t bytes_of_row(const struct pass *pass, const struct job *job)
{
    return job->width * dtype_size(variable_format(pass->variable).dtype);
}

/* The rows of the run that the refs do not name, which take zeros. */
static bool fills_gaps(const struct piece *piece)
{
    return !piece->of_refs && piece->pass->refs;
}

static bool has_input(const struct piece *piece)
{
    return piece->pass->update.weights && piece->pass->update.input && !fills_gaps(piece);
}

/* Ids are consecutive only within a block of the placement. */
static bool needs_block_ids(const struct piece *piece)
{
    return !piece->of_refs && piece->pass->variable->index.groups && pass_is_random(piece->pass);
}

size_t piece_least_stage_bytes(const struct pass *pass)
{
    const struct variable *variable = pass->variable;
    size_t rows = (pass->update.weights != NULL) + (pass->gather.weights != NULL);
    if (variable->definition.push_rules.dense_only)
        rows = 3; /* its input, and the two column arrays */
    if (!pass->ref_count && !pass->run_count)
        rows = 0;
    return rows * row_bytes(variable_format(variable)) + PIECE_JOBS * sizeof(struct cuda_job) +
           DRY_RUN_BYTES + 2 * PIECE_PADDING_BYTES;
}

static size_t rows_that_fit(const struct piece *piece)
{
    const struct pass *pass = piece->pass;
    size_t fixed = PIECE_PADDING_BYTES + (pass->update.step_squares ? DRY_RUN_BYTES : 0) +
                   (pass->update.column_factors ? 2 * bytes_of_row(pass, &pass->update) : 0);
    size_t row = (has_input(piece) ? bytes_of_row(pass, &pass->update) : 0) +
                 (pass->gather.weights ? bytes_of_row(pass, &pass->gather) : 0) +
                 (piece->of_refs ? sizeof(struct row_ref) : 0);
    /* The 1 covers the bit of a skipped row, and the other 1 rounds up. */
    size_t row_bits =
        8 * row + 1 +
        (needs_block_ids(piece) ? (UINT64_C(64) >> pass->variable->index.block_shift) + 1 : 0);
    size_t room = stage_free_bytes(piece->stage, PIECE_JOBS);
    size_t rows = room > fixed ? 8 * (room - fixed) / row_bits : 0;
    size_t most = CUDA_JOB_ELEMENTS / pass->variable->definition.width;
    return rows < most ? rows : most;
}

static const struct row_ref *send_refs(const struct piece *piece)
{
    struct mirror copy = stage_send(piece->stage, piece->count * sizeof(struct row_ref));
    const struct row_ref *refs = piece->pass->refs + piece->first;
    for (size_t i = 0; i < piece->count; i++)
        ((struct row_ref *)copy.host)[i] = (struct row_ref){refs[i].row, i, refs[i].id};
    return (const struct row_ref *)copy.device;
}

static const uint8_t *send_named_rows(const struct piece *piece, uint64_t first_row)
{
    struct mirror copy = stage_send(piece->stage, (piece->count + 7) / 8);
    uint8_t *bits = memset(copy.host, 0, copy.bytes);
    for (size_t i = 0; i < piece->pass->ref_count; i++) {
        uint64_t at = piece->pass->refs[i].row - first_row;
        if (at < piece->count)
            bits[at / 8] |= 1 << at % 8;
    }
    return (const uint8_t *)copy.device;
}

static const uint64_t *send_block_ids(const struct piece *piece, uint64_t first_row)
{
    const struct row_index *index = &piece->pass->variable->index;
    uint64_t first = first_row >> index->block_shift;
    size_t count = ((first_row + piece->count - 1) >> index->block_shift) - first + 1;
    struct mirror copy = stage_send(piece->stage, count * sizeof(uint64_t));
    for (size_t i = 0; i < count; i++)
        ((uint64_t *)copy.host)[i] = row_index_id(index, (first + i) << index->block_shift);
    return (const uint64_t *)copy.device;
}

/* A job that says which rows, and nothing else. */
static struct cuda_job send_rows(const struct piece *piece)
{
    struct cuda_job rows = {.job.count = piece->count};
    uint64_t first_row = piece->first_row;
    if (piece->of_refs)
        rows.job.refs = send_refs(piece);
    else
        rows.job.first = (struct row_ref){first_row, 0, first_row};
    if (fills_gaps(piece))
        rows.skipped = send_named_rows(piece, first_row);
    if (needs_block_ids(piece)) {
        rows.block_ids = send_block_ids(piece, first_row);
        rows.block_shift = piece->pass->variable->index.block_shift;
    }
    return rows;
}

static struct staged_job job_on(const struct pass *pass, struct cuda_job rows, struct job job)
{
    job.refs = rows.job.refs;
    job.first = rows.job.first;
    job.count = rows.job.count;
    rows.job = job;
    rows.coefficients = pass->coefficients;
    const struct variable *variable = pass->variable;
    bool takes_lock = variable_has_exclusive_passes(variable) && !pass->update.initializer;
    return (struct staged_job){rows, .variable = variable,
                               .locks = takes_lock ? 1U << variable->serial % GPU_LOCKS : 0};
}

static void add_update(const struct piece *piece, struct cuda_job rows)
{
    const struct pass *pass = piece->pass;
    size_t row = bytes_of_row(pass, &pass->update);
    struct staged_job staged = job_on(pass, rows, pass->update);
    struct job *job = &staged.job.job;
    job->input = has_input(piece)
                     ? stage_send_from(piece->stage, (const char *)job->input + piece->first * row,
                                       piece->count * row)
                     : NULL;
    if (job->column_factors) {
        job->column_factors = stage_send_from(piece->stage, job->column_factors, row);
        job->column_peaks = stage_send_from(piece->stage, job->column_peaks, row);
    }
    if (job->initializer)
        staged.job.initializer = *job->initializer;
    bool atomic = pass->variable->definition.locking == LOCKING_LOCK_FREE;
    staged.kernel = cuda_job_prepare(&staged.job, pass->kernel, variable_precision(pass->variable),
                                     atomic ? CUDA_ATOMIC : CUDA_WIDE);
    if (job->step_squares) {
        struct mirror sums =
            stage_return(piece->stage, staged.job.block_count * CUDA_BLOCK_WARPS * sizeof(double));
        staged.step_squares = job->step_squares;
        staged.returned = sums.host;
        job->step_squares = (double *)sums.device;
    }
    stage_add(piece->stage, &staged);
}

static void add_gather(const struct piece *piece, struct cuda_job rows)
{
    const struct pass *pass = piece->pass;
    size_t row = bytes_of_row(pass, &pass->gather);
    struct mirror output = stage_return(piece->stage, piece->count * row);
    struct staged_job staged = job_on(pass, rows, pass->gather);
    staged.job.job.output = output.device;
    staged.output = (char *)pass->gather.output + piece->first * row;
    staged.output_bytes = output.bytes;
    staged.returned = output.host;
    staged.kernel =
        cuda_job_prepare(&staged.job, KERNEL_GATHER, variable_precision(pass->variable), CUDA_WIDE);
    stage_add(piece->stage, &staged);
}

bool piece_stage(struct stage *stage, struct rest *rest)
{
    struct piece piece = {stage, rest->pass, rest->of_refs, rest->done};
    size_t most = rows_that_fit(&piece);
    piece.count = rest->count - rest->done < most ? rest->count - rest->done : most;
    if (!piece.count)
        return false;
    if (!piece.of_refs) {
        struct row_span span = pass_span(piece.pass, piece.first, piece.count);
        piece.first_row = span.first;
        piece.count = span.count;
    }
    struct cuda_job rows = send_rows(&piece);
    if (piece.pass->update.weights)
        add_update(&piece, rows);
    if (piece.pass->gather.weights)
        add_gather(&piece, rows);
    rest->done += piece.count;
    return true;
}
