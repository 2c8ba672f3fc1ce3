#include "client/cli/table.h"

#include <limits.h>
#include <stdlib.h>
#include <unistr.h>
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
        table->cells[table->cell_count++] = allocated(strdup(format_shown(text).text));
    }
}

static int width_on_screen(const char *text)
{
    return u8_strwidth((const uint8_t *)text, "UTF-8");
}

void text_cut(char *text, int most)
{
    if (width_on_screen(text) <= most)
        return;
    ucs4_t character;
    uint8_t *end = (uint8_t *)text;
    for (int bytes; (bytes = u8_strmbtouc(&character, end)) > 0; end += bytes)
        if ((most -= uc_width(character, "UTF-8")) < 1)
            break;
    stpcpy((char *)end, "~");
}

/* Spaces are owed until some text follows them, so that no line ends in any. */
static void print_row(FILE *out, const char *alignment, char *const *cells, const int *widths,
                      size_t columns)
{
    int owed = 0;
    for (size_t column = 0; column < columns; column++) {
        text_cut(cells[column], widths[column]);
        int padding = widths[column] - width_on_screen(cells[column]);
        int before = alignment[column] == 'r' ? padding : 0;
        owed += before;
        if (cells[column][0]) {
            fprintf(out, "%*s%s", owed, "", cells[column]);
            owed = 0;
        }
        owed += padding - before + GAP;
    }
    fputc('\n', out);
}

/* Gives how many columns stay. */
static size_t squeeze(int *widths, size_t columns, int most)
{
    int excess = -GAP;
    for (size_t column = 0; column < columns; column++)
        excess += widths[column] + GAP;
    excess = excess > most ? excess - most : 0;
    int spare = widths[0] > most / 3 + 1 ? widths[0] - (most / 3 + 1) : 0;
    while (excess > spare && columns > 1)
        excess -= widths[--columns] + GAP;
    if (excess > 0)
        widths[0] -= excess;
    return columns;
}

void table_finish_within(struct table *table, FILE *out, int most)
{
    size_t columns = strlen(table->alignment);
    int *widths = allocated(calloc(columns, sizeof *widths));
    for (size_t i = 0; i < table->cell_count; i++) {
        int width = width_on_screen(table->cells[i]);
        if (width > widths[i % columns])
            widths[i % columns] = width;
    }
    size_t shown = squeeze(widths, columns, most);
    for (size_t i = 0; i < table->cell_count; i += columns)
        print_row(out, table->alignment, table->cells + i, widths, shown);
    for (size_t i = 0; i < table->cell_count; i++)
        free(table->cells[i]);
    free(table->cells);
    free(widths);
}

void table_finish(struct table *table)
{
    table_finish_within(table, stdout, INT_MAX);
}
