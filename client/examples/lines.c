#include "lines.h"

#include <stdio.h>
#include <string.h>
#include <unistr.h>

#include "must.h"

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

static void append(struct lines *lines, struct line line)
{
    if (lines->count == lines->capacity) {
        lines->capacity = 2 * lines->capacity + 1;
        lines->items = must_exist(reallocarray(lines->items, lines->capacity, sizeof line));
    }
    lines->items[lines->count++] = line;
}

/* Returns what is wrong with the line, or NULL. */
static const char *take_line(struct lines *lines, const char *line, size_t length)
{
    if (strlen(line) != length || u8_check((const uint8_t *)line, length))
        return "this is not UTF-8 text; save the file as UTF-8";
    if (strncmp(line, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
        line += strlen(BYTE_ORDER_MARK);
    if (!line[strspn(line, " \t\r\n")])
        return NULL;
    const char *end = line + strcspn(line, "\r\n");
    if (end[strspn(end, "\r\n")])
        return "lines must end in LF or CRLF, not CR alone";
    const char *tab = strchr(line, '\t');
    if (!tab)
        return "there is no tab; expected label<TAB>text";

    const char *label = line + strspn(line, " ");
    size_t label_length = (size_t)(tab - label);
    if (!label_length)
        return "there is no label before the tab";
    while (label[label_length - 1] == ' ')
        label_length--;
    append(lines, (struct line){must_exist(strndup(label, label_length)),
                                must_exist(strndup(tab + 1, (size_t)(end - tab - 1)))});
    return NULL;
}

struct lines lines_read(const char *path)
{
    FILE *file = fopen(path, "re");
    if (!file)
        err(EXIT_FAILURE, "%s", path);
    struct lines lines = {0};
    char *buffer = NULL;
    size_t buffer_size = 0;
    size_t number = 1;
    for (ssize_t length; (length = getline(&buffer, &buffer_size, file)) >= 0; number++) {
        const char *problem = take_line(&lines, buffer, (size_t)length);
        if (problem)
            errx(EXIT_FAILURE, "%s:%zu: %s", path, number, problem);
    }
    if (!feof(file))
        err(EXIT_FAILURE, "%s:%zu", path, number);
    free(buffer);
    fclose(file);
    if (!lines.count)
        errx(EXIT_FAILURE, "%s:1: the file is empty; expected lines of label<TAB>text", path);
    return lines;
}

void lines_free(struct lines *lines)
{
    for (size_t i = 0; i < lines->count; i++) {
        free(lines->items[i].label);
        free(lines->items[i].text);
    }
    free(lines->items);
}
