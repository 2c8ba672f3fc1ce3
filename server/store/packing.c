#include "server/store/packing.h"

#include "common/clock.h"

static const double STEP_SECONDS = 0.005;
enum { CUT_BYTES = 256 << 20 }; /* that go back to the system in one step */

struct packer {
    struct batch *batch;
    struct variable *variable;
    struct array_list list;
    char *spare; /* on the device: a block of the widest array, once two have to trade places */
    size_t spare_bytes;
};

static char *place_in(const struct packer *packer, const struct array *array, uint64_t place)
{
    return (char *)*array->place +
           (place << packer->variable->index.block_shift) * array->row_bytes;
}

static bool has_spare(struct packer *packer)
{
    struct device *device = packer->batch->device;
    for (size_t i = 0; !packer->spare && i < packer->list.count; i++) {
        size_t bytes = packer->list.arrays[i].row_bytes << packer->variable->index.block_shift;
        packer->spare_bytes = bytes > packer->spare_bytes ? bytes : packer->spare_bytes;
    }
    return packer->spare || (packer->spare = device->allocate(device, packer->spare_bytes));
}

/* Whichever block is there takes the other's place. False if memory has run out. */
static bool bring_home(struct packer *packer, uint64_t home)
{
    struct row_index *index = &packer->variable->index;
    struct changes *changes = &packer->variable->changes;
    struct batch *batch = packer->batch;
    uint64_t from = index->places[home];
    uint64_t rows = row_index_rows_at(index, from), other_rows = row_index_rows_at(index, home);
    if (other_rows && !has_spare(packer))
        return false;
    for (size_t i = 0; i < packer->list.count; i++) {
        const struct array *array = &packer->list.arrays[i];
        char *here = place_in(packer, array, home), *there = place_in(packer, array, from);
        if (other_rows)
            batch->device->copy(batch, packer->spare, here, other_rows * array->row_bytes);
        batch->device->copy(batch, here, there, rows * array->row_bytes);
        if (other_rows)
            batch->device->copy(batch, there, packer->spare, other_rows * array->row_bytes);
    }
    row_index_trade_places(index, home, from);
    changes_note_run(changes, home << index->block_shift, rows);
    changes_note_run(changes, from << index->block_shift, other_rows);
    packer->variable->moves++;
    return true;
}

/* Whether all are in order. If memory runs out they stay as they are, which is as right. */
static bool put_in_order(struct packer *packer)
{
    struct row_index *index = &packer->variable->index;
    double until = clock_now() + STEP_SECONDS;
    for (uint64_t home = 0; index->groups && home < row_index_block_count(index); home++) {
        if (index->places[home] == home)
            continue;
        if (clock_now() > until || !(packer->variable->is_untidy = bring_home(packer, home)))
            return false;
    }
    row_index_note_packed(index);
    return true;
}

static void cut_arrays(struct store *store, struct packer *packer)
{
    struct variable *variable = packer->variable;
    uint64_t rows = variable->index.stored_rows, cut = CUT_BYTES / packer->list.row_bytes + 1;
    rows += !rows && !variable->arrays_share; /* a job with no weights is no job */
    changes_shrink(&variable->changes, rows);
    variable->is_untidy =
        !packer->batch->device->grows_by_copying && variable->capacity > rows + cut;
    if (variable->is_untidy)
        rows = variable->capacity - cut;
    if (rows >= variable->capacity || !variable_shrink_arrays(packer->batch, variable, rows))
        return;
    uint64_t bytes = variable_array_bytes(variable, rows);
    store->memory.used_bytes -= variable->bytes - bytes;
    variable->bytes = bytes;
}

void variable_pack(struct store *store, struct variable *variable)
{
    struct device *device = store->config.device;
    struct packer packer = {device->begin(device, &(struct error){0}), variable,
                            variable_arrays(variable)};
    if (!packer.batch)
        return;
    if (put_in_order(&packer))
        cut_arrays(store, &packer);
    if (packer.spare)
        device->release(device, packer.spare, packer.spare_bytes);
    device->end(packer.batch);
}
