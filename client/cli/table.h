/* Text in aligned columns, on standard output. */
#ifndef CLI_TABLE_H
#define CLI_TABLE_H

#include <stdio.h>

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

/*
 * The same on `out`, in `most` columns of a terminal if it can: the first column's cells are cut
 * short down to a third of that, and then the last columns are left out.
 */
void table_finish_within(struct table *table, FILE *out, int most);

/* Cuts the text to that many columns, with a '~' at the end if it had more. */
void text_cut(char *text, int most);

#endif
