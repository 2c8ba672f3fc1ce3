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

/*
 * The allocator keeps freed memory for some seconds, and cannot use it for large arrays or for
 * every thread. That is fast while it fits in what is unused of the limit, and it goes once it does
 * not.
 */
void memory_make_room(struct memory_budget *budget, uint64_t bytes)
{
    enum { LEAST_HEADROOM_BYTES = 8 << 20 }; /* asking the allocator takes time */
    if (!budget->trim ||
        atomic_fetch_sub(&budget->headroom_bytes, (int64_t)bytes) >= (int64_t)bytes)
        return;
    uint64_t all = budget->limit_bytes + budget->staged_share_bytes;
    uint64_t held = budget->used_bytes + budget->staged_bytes;
    /* Requests' working copies have a share of the same size, and are freed all the time. */
    uint64_t most = (all > held ? all - held : 0) + budget->staged_share_bytes;
    /* Only a part, since tables that grow leave freed memory behind too. */
    int64_t headroom = (int64_t)((most - budget->trim(most)) / 4);
    budget->headroom_bytes = headroom > LEAST_HEADROOM_BYTES ? headroom : LEAST_HEADROOM_BYTES;
}

void memory_count_staged(struct memory_budget *budget, uint64_t bytes)
{
    budget->staged_bytes += bytes;
    memory_make_room(budget, bytes);
}

bool memory_reserve(struct memory_budget *budget, uint64_t bytes, struct error *error)
{
    uint64_t used = budget->used_bytes;
    do {
        if (!check_fits(budget, used, bytes, error))
            return false;
    } while (!atomic_compare_exchange_weak(&budget->used_bytes, &used, used + bytes));
    memory_make_room(budget, bytes);
    return true;
}
