/* Memory that lasts until the last of its holders, on any thread, lets go. */
#ifndef COMMON_LOAN_H
#define COMMON_LOAN_H

#include <stdatomic.h>
#include <stddef.h>

struct loan {
    atomic_size_t holders;
    void (*end)(struct loan *loan);
};

static inline struct loan *loan_hold(struct loan *loan)
{
    loan->holders++;
    return loan;
}

/* NULL is fine. */
static inline void loan_release(struct loan *loan)
{
    if (loan && --loan->holders == 0)
        loan->end(loan);
}

#endif
