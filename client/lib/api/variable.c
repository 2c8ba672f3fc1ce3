/* What a handle tells without asking a shard. Any thread may call these. */
#include "client/lib/routing/handle.h"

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

bool paramd_variable_keyed(const paramd_variable *variable)
{
    return variable->placement.keyed;
}
