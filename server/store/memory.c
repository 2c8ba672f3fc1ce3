#include "server/store/memory.h"

uint64_t memory_borrowed(const struct memory_budget *budget)
{
    uint64_t staged = budget->staged_bytes;
    return staged > budget->staged_share_bytes ? staged - budget->staged_share_bytes : 0;
}

uint64_t memory_staged_excess(const struct memory_budget *budget)
{
    uint64_t used = budget->used_bytes;
    uint64_t unused = used < budget->limit_bytes ? budget->limit_bytes - used : 0;
    uint64_t borrowed = memory_borrowed(budget);
    return borrowed > unused ? borrowed - unused : 0;
}

static bool check_fits(const struct memory_budget *budget, uint64_t used, uint64_t bytes,
                       struct error *error)
{
    used += memory_borrowed(budget);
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
