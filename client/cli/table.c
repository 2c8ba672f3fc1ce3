#include "client/cli/table.h"

#include <stdio.h>
#include <stdlib.h>
#include <uniwidth.h>

#include "client/cli/failure.h"
#include "client/cli/format.h"

enum { GAP = 2 };

void table_add(struct table *table, const char *const *cells)
{
    size_t columns = strlen(table->alignment);
    table->cells =
        allocated(reallocarray(table->cells, table->cell_count + columns, sizeof *table->cells));
    for (size_t column = 0; column < columns; column++) {
        const char *text = *cells ? *cells++ : "";
        table->cells[table->cell_count++] = allocated(strdup(format_printable(text).text));
    }
}

static int width_on_screen(const char *text)
{
    return u8_strwidth((const uint8_t *)text, "UTF-8");
}

/* Spaces are owed until some text follows them, so that no line ends in any. */
static void print_row(const char *alignment, char *const *cells, const int *widths)
{
    int owed = 0;
    for (size_t column = 0; alignment[column]; column++) {
        int padding = widths[column] - width_on_screen(cells[column]);
        int before = alignment[column] == 'r' ? padding : 0;
        owed += before;
        if (cells[column][0]) {
            printf("%*s%s", owed, "", cells[column]);
            owed = 0;
        }
        owed += padding - before + GAP;
    }
    putchar('\n');
}

void table_finish(struct table *table)
{
    size_t columns = strlen(table->alignment);
    int *widths = allocated(calloc(columns, sizeof *widths));
    for (size_t i = 0; i < table->cell_count; i++) {
        int width = width_on_screen(table->cells[i]);
        if (width > widths[i % columns])
            widths[i % columns] = width;
    }
    for (size_t i = 0; i < table->cell_count; i += columns)
        print_row(table->alignment, table->cells + i, widths);
    for (size_t i = 0; i < table->cell_count; i++)
        free(table->cells[i]);
    free(table->cells);
    free(widths);
}
