#include "tests/soak/ledger.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "common/placement.h"
#include "tests/support/process.h"

enum { MOST_ROWS = 1 << 16, IDS_IN_A_PUSH = 24 };

static const struct {
    const char *name;
    size_t rows;
} kinds[] = {
    [LEDGER_SPARSE] = {"sparse", 1 << 13},
    [LEDGER_KEYED] = {"keyed", 1 << 14},
    [LEDGER_DENSE] = {"dense", MOST_ROWS},
};

struct account {
    struct push_counts counts;
    struct {
        uint32_t least, most;
    } cells[MOST_ROWS];
};

struct ledger {
    struct account accounts[LEDGER_COLUMNS][LEDGER_KINDS];
};

struct push {
    paramd_variable *variable;
    paramd_ticket *ticket;
    size_t rows[IDS_IN_A_PUSH];
    float pulled[IDS_IN_A_PUSH][LEDGER_COLUMNS];
};

struct ledger_worker {
    struct account *accounts;
    paramd_client *client;
    unsigned column;
    unsigned seed;
    struct push pushes[LEDGER_KINDS];
    float gradient[MOST_ROWS][LEDGER_COLUMNS];
};

struct ledger *ledger_new(void)
{
    struct ledger *ledger =
        mmap(NULL, sizeof *ledger, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (ledger == MAP_FAILED)
        die("no memory for the ledger");
    return ledger;
}

void ledger_free(struct ledger *ledger)
{
    munmap(ledger, sizeof *ledger);
}

const char *ledger_kind_name(enum ledger_kind kind)
{
    return kinds[kind].name;
}

const struct push_counts *ledger_counts(const struct ledger *ledger, unsigned column,
                                        enum ledger_kind kind)
{
    return &ledger->accounts[column][kind].counts;
}

static enum paramd_code create(paramd_client *client, enum ledger_kind kind,
                               paramd_variable **variable, struct paramd_error *error)
{
    int64_t rows = kind == LEDGER_KEYED ? PARAMD_KEYED : (int64_t)kinds[kind].rows;
    const struct paramd_definition definition = {kinds[kind].name,
                                                 .shape = (int64_t[]){rows, LEDGER_COLUMNS},
                                                 .rank = 2,
                                                 .rule = "sgd",
                                                 .options = &(struct paramd_option){"lr", 1},
                                                 .option_count = 1,
                                                 .layout = PARAMD_LAYOUT_SPREAD};
    return paramd_create(client, &definition, variable, error);
}

struct ledger_worker *ledger_join(struct ledger *ledger, paramd_client *client, unsigned column,
                                  unsigned seed)
{
    struct ledger_worker *worker = calloc(1, sizeof *worker);
    if (!worker)
        die("no memory for a worker");
    worker->accounts = ledger->accounts[column];
    worker->client = client;
    worker->column = column;
    worker->seed = seed * LEDGER_COLUMNS + column;
    for (size_t row = 0; row < MOST_ROWS; row++)
        worker->gradient[row][column] = -1;
    struct paramd_error error;
    for (enum ledger_kind kind = 0; kind < LEDGER_KINDS; kind++)
        if (create(client, kind, &worker->pushes[kind].variable, &error))
            die("cannot create %s: %s", kinds[kind].name, error.message);
    return worker;
}

void ledger_leave(struct ledger_worker *worker)
{
    free(worker);
}

static int64_t id_of(enum ledger_kind kind, size_t row)
{
    return (int64_t)(kind == LEDGER_KEYED ? mix_bits(row) : row);
}

static bool check_cell(const struct account *account, enum ledger_kind kind, unsigned column,
                       size_t row, float value, struct paramd_error *error)
{
    uint32_t least = account->cells[row].least;
    uint32_t most = account->cells[row].most;
    if (value >= (float)least && value <= (float)most)
        return true;
    *error = (struct paramd_error){PARAMD_INTERNAL};
    snprintf(error->message, sizeof error->message,
             "id %" PRId64 " of %s has %g of worker %u's pushes, but %" PRIu32
             " were acknowledged and %" PRIu32 " are unknown",
             id_of(kind, row), kinds[kind].name, value, column, least, most - least);
    return false;
}

static size_t rows_in_a_push(enum ledger_kind kind)
{
    return kind == LEDGER_DENSE ? kinds[kind].rows : IDS_IN_A_PUSH;
}

static void start_push(struct ledger_worker *worker, enum ledger_kind kind, double timeout)
{
    struct push *push = &worker->pushes[kind];
    int64_t ids[IDS_IN_A_PUSH];
    for (size_t i = 0; i < IDS_IN_A_PUSH; i++) {
        push->rows[i] = (size_t)rand_r(&worker->seed) % kinds[kind].rows;
        ids[i] = id_of(kind, push->rows[i]);
    }
    bool has_ids = kind != LEDGER_DENSE;
    struct paramd_rows rows = has_ids ? paramd_ids64(ids, IDS_IN_A_PUSH) : (struct paramd_rows){0};
    size_t count = rows_in_a_push(kind) * LEDGER_COLUMNS;
    struct paramd_batch batch = {
        .pushes = &(struct paramd_push_item){push->variable, rows, worker->gradient, count},
        .push_count = 1,
        .pulls = &(struct paramd_pull_item){push->variable, rows, push->pulled, count},
        .pull_count = has_ids,
        .timeout = timeout};
    struct paramd_error error;
    if (paramd_start(worker->client, &batch, &push->ticket, &error))
        die("cannot start a push: %s", error.message);
}

static enum paramd_code finish_push(struct ledger_worker *worker, enum ledger_kind kind,
                                    struct paramd_error *error)
{
    const struct push *push = &worker->pushes[kind];
    struct account *account = &worker->accounts[kind];
    enum paramd_code code = paramd_wait(push->ticket, error);
    if (code && error->outcome == PARAMD_NOT_APPLIED) {
        account->counts.not_applied++;
        return code;
    }
    bool applied = !code || error->outcome == PARAMD_APPLIED;
    account->counts.acknowledged += applied;
    account->counts.unknown += !applied;
    for (size_t i = 0; i < rows_in_a_push(kind); i++) {
        size_t row = kind == LEDGER_DENSE ? i : push->rows[i];
        account->cells[row].least += applied;
        account->cells[row].most++;
    }
    for (size_t i = 0; !code && kind != LEDGER_DENSE && i < IDS_IN_A_PUSH; i++)
        if (!check_cell(account, kind, worker->column, push->rows[i],
                        push->pulled[i][worker->column], error))
            code = error->code;
    return code;
}

enum paramd_code ledger_push(struct ledger_worker *worker, bool with_dense, double timeout,
                             struct paramd_error *error)
{
    enum ledger_kind end = with_dense ? LEDGER_KINDS : LEDGER_DENSE;
    for (enum ledger_kind kind = 0; kind < end; kind++)
        start_push(worker, kind, timeout);
    error->code = PARAMD_OK;
    for (enum ledger_kind kind = 0; kind < end; kind++) {
        struct paramd_error own;
        if (finish_push(worker, kind, &own) && (!error->code || error->code == PARAMD_TIMEOUT))
            *error = own;
    }
    return error->code;
}

static void audit_cells(const struct ledger *ledger, enum ledger_kind kind,
                        float values[][LEDGER_COLUMNS], struct audit *audit)
{
    for (unsigned column = 0; column < LEDGER_COLUMNS; column++) {
        const struct account *account = &ledger->accounts[column][kind];
        for (size_t row = 0; row < kinds[kind].rows; row++) {
            struct paramd_error error;
            if (!check_cell(account, kind, column, row, values[row][column], &error)) {
                if (!audit->wrong++)
                    fprintf(stderr, "%s\n", error.message);
            } else if (account->cells[row].least < account->cells[row].most) {
                audit->bounded_cells++;
            } else if (account->cells[row].least) {
                audit->exact_cells++;
            }
        }
    }
}

static void audit_step(const struct ledger *ledger, enum ledger_kind kind, uint64_t step,
                       struct audit *audit)
{
    uint64_t least = 0;
    uint64_t unknown = 0;
    for (unsigned column = 0; column < LEDGER_COLUMNS; column++) {
        least += ledger_counts(ledger, column, kind)->acknowledged;
        unknown += ledger_counts(ledger, column, kind)->unknown;
    }
    if ((step < least || step > least + unknown) && !audit->wrong++)
        fprintf(stderr,
                "%s is at step %" PRIu64 ", but %" PRIu64 " pushes were acknowledged and %" PRIu64
                " are unknown\n",
                kinds[kind].name, step, least, unknown);
}

enum paramd_code ledger_audit(const struct ledger *ledger, paramd_client *client,
                              enum ledger_kind kind, struct audit *audit,
                              struct paramd_error *error)
{
    static int64_t ids[MOST_ROWS];
    static float values[MOST_ROWS][LEDGER_COLUMNS];
    size_t rows = kinds[kind].rows;
    for (size_t row = 0; row < rows; row++)
        ids[row] = id_of(kind, row);
    paramd_variable *variable;
    struct paramd_description *description;
    if (paramd_open(client, kinds[kind].name, &variable, error) ||
        paramd_pull(client,
                    &(struct paramd_pull_item){variable, paramd_ids64(ids, rows), values,
                                               rows * LEDGER_COLUMNS},
                    1, error) ||
        paramd_describe(client, kinds[kind].name, &description, error))
        return error->code;
    *audit = (struct audit){0};
    audit_cells(ledger, kind, values, audit);
    audit_step(ledger, kind, description->step, audit);
    paramd_free(description);
    return PARAMD_OK;
}
