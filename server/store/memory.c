#include "server/store/memory.h"

static uint64_t borrowed_bytes(const struct memory_budget *budget)
{
    uint64_t staged = budget->staged_bytes;
    return staged > budget->staged_share_bytes ? staged - budget->staged_share_bytes : 0;
}

bool memory_holds_staged(const struct memory_budget *budget)
{
    uint64_t borrowed = borrowed_bytes(budget);
    return !borrowed || budget->used_bytes + borrowed <= budget->limit_bytes;
}

static bool check_fits(const struct memory_budget *budget, uint64_t used, uint64_t bytes,
                       struct error *error)
{
    used += borrowed_bytes(budget);
    return used + bytes <= budget->limit_bytes ||
           fail(error, ERROR_EXHAUSTED,
                "it needs %s on this shard, which uses %s of the %s that its "
                "memory-limit leaves for variables",
                size_text(bytes).text, size_text(used).text, size_text(budget->limit_bytes).text);
}

bool memory_check_fits(struct memory_budget *budget, uint64_t bytes, struct error *error)
{
    return check_fits(budget, budget->used_bytes, bytes, error);
}

bool memory_reserve(struct memory_budget *budget, uint64_t bytes, struct error *error)
{
    uint64_t used = budget->used_bytes;
    do {
        if (!check_fits(budget, used, bytes, error))
            return false;
    } while (!atomic_compare_exchange_weak(&budget->used_bytes, &used, used + bytes));
    return true;
}
