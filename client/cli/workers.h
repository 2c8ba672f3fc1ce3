/* A worker as `workers` and `top` show it. */
#ifndef CLI_WORKERS_H
#define CLI_WORKERS_H

#include "client/cli/command.h"
#include "client/cli/table.h"

json_t *worker_json(const struct paramd_worker *worker);

/* With its headings. */
struct table worker_table(void);
void worker_add_row(struct table *table, const struct paramd_worker *worker);

#endif
