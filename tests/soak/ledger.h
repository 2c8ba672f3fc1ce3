/*
 * Pushes that can be counted. Each worker owns a column of three variables whose rows all workers
 * share, and each push adds 1 there for each id. The ledger has what the client said became of the
 * pushes, so every cell must lie between those acknowledged and those plus the unknown ones.
 *
 * Workers may be threads or forked processes. A failure to set up aborts.
 */
#ifndef SOAK_LEDGER_H
#define SOAK_LEDGER_H

#include <paramd.h>

enum { LEDGER_COLUMNS = 16 };

/* The dense one is large enough that each of three shards gets a push in two chunks. */
enum ledger_kind { LEDGER_SPARSE, LEDGER_KEYED, LEDGER_DENSE, LEDGER_KINDS };

struct push_counts {
    _Atomic uint64_t acknowledged;
    _Atomic uint64_t unknown; /* applied in part, or perhaps */
    _Atomic uint64_t not_applied;
};

struct ledger;
struct ledger_worker;

struct ledger *ledger_new(void);
void ledger_free(struct ledger *ledger);
const char *ledger_kind_name(enum ledger_kind kind);
const struct push_counts *ledger_counts(const struct ledger *ledger, unsigned column,
                                        enum ledger_kind kind);

/* Creates the variables, unless they exist. */
struct ledger_worker *ledger_join(struct ledger *ledger, paramd_client *client, unsigned column,
                                  unsigned seed);
void ledger_leave(struct ledger_worker *worker);

/*
 * A push to each variable, or to all but the dense one, in flight together. Those with ids pull
 * their rows back, and a wrong count there is PARAMD_INTERNAL. Of several failures, it gives one
 * that is not a timeout.
 */
enum paramd_code ledger_push(struct ledger_worker *worker, bool with_dense, double timeout,
                             struct paramd_error *error);

struct audit {
    uint64_t exact_cells; /* that were pushed to, and by no push of unknown outcome */
    uint64_t bounded_cells;
    uint64_t wrong; /* cells, and the step count. The first is described on standard error */
};

/* Once no worker pushes. It fails only if the variable cannot be read. */
enum paramd_code ledger_audit(const struct ledger *ledger, paramd_client *client,
                              enum ledger_kind kind, struct audit *audit,
                              struct paramd_error *error);

#endif
