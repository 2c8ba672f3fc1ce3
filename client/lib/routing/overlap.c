#include "client/lib/routing/overlap.h"

#include <stdlib.h>

struct span {
    uintptr_t begin, end;
};

static int compare_begins(const void *a, const void *b)
{
    uintptr_t left = ((const struct span *)a)->begin, right = ((const struct span *)b)->begin;
    return (left > right) - (left < right);
}

static int compare_apart(const void *a, const void *b)
{
    const struct span *left = a, *right = b;
    return (left->begin >= right->end) - (right->begin >= left->end);
}

static struct span span_of(const void *buffer, size_t bytes)
{
    return (struct span){(uintptr_t)buffer, (uintptr_t)buffer + bytes};
}

/* In order, with those that touch joined. Gives how many there are. */
static size_t list_outputs(const struct transfer *transfers, size_t count, struct span *spans)
{
    size_t found = 0, kept = 0;
    for (const struct transfer *each = transfers; each < transfers + count; each++)
        if (each->output && each->given_bytes)
            spans[found++] = span_of(each->output, each->given_bytes);
    qsort(spans, found, sizeof *spans, compare_begins);
    for (size_t i = 0; i < found; i++)
        if (!kept || spans[i].begin > spans[kept - 1].end)
            spans[kept++] = spans[i];
        else if (spans[i].end > spans[kept - 1].end)
            spans[kept - 1].end = spans[i].end;
    return kept;
}

bool overlap_copy_inputs(struct transfer *transfers, size_t count, struct arena *arena,
                         struct error *error)
{
    bool has_input = false, has_output = false;
    for (size_t i = 0; i < count; i++) {
        has_input |= transfers[i].input != NULL;
        has_output |= transfers[i].output != NULL;
    }
    if (!has_input || !has_output)
        return true;
    struct span *outputs = arena_array(arena, count, sizeof *outputs);
    if (!outputs)
        return fail_no_memory(error);
    size_t output_count = list_outputs(transfers, count, outputs);
    for (struct transfer *each = transfers; each < transfers + count; each++) {
        struct span input = span_of(each->input, each->given_bytes);
        if (each->input && each->input == each->given &&
            bsearch(&input, outputs, output_count, sizeof *outputs, compare_apart) &&
            !(each->input = arena_copy(arena, each->input, each->given_bytes, 1)))
            return fail_no_memory(error);
    }
    return true;
}
