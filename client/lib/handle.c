#include "client/lib/handle.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

_Static_assert((int)PARAMD_FLOAT64 == DTYPE_F64 && (int)DTYPE_F64 == PARAMD__DTYPE__FLOAT64,
               "dtypes have one numbering");

bool variable_check(const Paramd__Variable *variable, struct error *error)
{
    if (!variable || !variable->definition || !variable->definition->init || !variable->progress ||
        !variable->placement || variable->placement->block_shift > WHOLE_BLOCK_SHIFT)
        return fail(error, ERROR_INTERNAL, "a shard's description of a variable is malformed");
    const Paramd__Definition *definition = variable->definition;
    bool known = (unsigned)definition->dtype < DTYPE_COUNT;
    for (size_t axis = 0; axis < definition->n_shape; axis++)
        known &= definition->shape[axis] >= (axis ? 1 : 0);
    return known || fail(error, ERROR_UNSUPPORTED, "variable '%s' needs a later libparamd",
                         definition->name);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static void free_namesakes(void *first)
{
    for (paramd_variable *handle = first, *next; handle; handle = next) {
        next = handle->namesake;
        arena_free(&handle->arena);
        free(handle);
    }
}

static paramd_variable *handle_new(const paramd_client *client, const Paramd__Variable *variable)
{
    const Paramd__Definition *definition = variable->definition;
    paramd_variable *handle = calloc(1, sizeof *handle);
    if (!handle)
        return NULL;
    handle->client = client;
    handle->fingerprint = variable->fingerprint;
    handle->rows = definition->n_shape ? (uint64_t)definition->shape[0] : 1;
    handle->format = (struct row_format){(enum dtype)definition->dtype, 1};
    for (size_t axis = 1; axis < definition->n_shape; axis++)
        handle->format.width *= (size_t)definition->shape[axis];
    handle->placement =
        (struct placement){variable->placement->salt, variable->placement->block_shift};
    handle->takes_pushes = definition->rule[0];
    handle->whole_table = variable->whole_table;
    handle->name = arena_string(&handle->arena, definition->name);
    handle->slots = arena_strings(&handle->arena, variable->slots, variable->n_slots);
    handle->slot_count = variable->n_slots;
    if (handle->name && handle->slots)
        return handle;
    free_namesakes(handle);
    return NULL;
}

/* Marks every handle of that name as gone, but for the one with `fingerprint`, which it returns. */
static paramd_variable *keep_only(paramd_client *client, const char *name, uint64_t fingerprint)
{
    paramd_variable **first = tfind(&name, &client->handles, compare_names);
    paramd_variable *kept = NULL;
    for (paramd_variable *handle = first ? *first : NULL; handle; handle = handle->namesake) {
        handle->gone = handle->fingerprint != fingerprint;
        kept = handle->gone ? kept : handle;
    }
    return kept;
}

static paramd_variable *add_handle(paramd_client *client, const Paramd__Variable *variable)
{
    paramd_variable *handle = handle_new(client, variable);
    paramd_variable **first = handle ? tsearch(handle, &client->handles, compare_names) : NULL;
    if (!first) {
        free_namesakes(handle);
        return NULL;
    }
    if (*first != handle) {
        handle->namesake = (*first)->namesake;
        (*first)->namesake = handle;
    }
    return handle;
}

paramd_variable *handle_get(paramd_client *client, const Paramd__Variable *variable)
{
    pthread_mutex_lock(&client->handles_mutex);
    paramd_variable *handle = keep_only(client, variable->definition->name, variable->fingerprint);
    if (!handle)
        handle = add_handle(client, variable);
    pthread_mutex_unlock(&client->handles_mutex);
    return handle;
}

void handles_mark_gone(paramd_client *client, const char *name)
{
    pthread_mutex_lock(&client->handles_mutex);
    keep_only(client, name, 0);
    pthread_mutex_unlock(&client->handles_mutex);
}

void handles_free(paramd_client *client)
{
    tdestroy(client->handles, free_namesakes);
}

const char *paramd_variable_name(const paramd_variable *variable)
{
    return variable->name;
}

enum paramd_dtype paramd_variable_dtype(const paramd_variable *variable)
{
    return (enum paramd_dtype)variable->format.dtype;
}

uint64_t paramd_variable_rows(const paramd_variable *variable)
{
    return variable->rows;
}

size_t paramd_variable_width(const paramd_variable *variable)
{
    return variable->format.width;
}
