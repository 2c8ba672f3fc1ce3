/* Text in aligned columns, on standard output. */
#ifndef CLI_TABLE_H
#define CLI_TABLE_H

#include <stddef.h>

struct table {
    const char *alignment; /* 'l' or 'r' for each column */
    char **cells;
    size_t cell_count;
};

/* Adds a row of one string for each column. Those left out are blank. */
#define table_row(table, ...) table_add(table, (const char *const[]){__VA_ARGS__, NULL})
void table_add(struct table *table, const char *const *cells);

/* Prints the table and frees its rows. */
void table_finish(struct table *table);

#endif
