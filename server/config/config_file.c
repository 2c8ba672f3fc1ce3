/*
 * The file is in INI form, a line at a time. It is read here because inih, as most systems build
 * it, takes lines of only 200 bytes, and a cluster's line is longer.
 */
#include "server/config/config_file.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

/* Room for the longest cluster line. */
enum { LINE_BYTES = 128 << 10 };

static const char BYTE_ORDER_MARK[] = "\xef\xbb\xbf";

struct reading {
    FILE *file;
    struct settings *settings;
    struct error *error;
    int line;
    bool has_semicolon_comment; /* that line does */
    int set_on[SETTING_COUNT];
    char section[64];
    char text[LINE_BYTES];
};

/* Reads the next line into `text`. False at the end of the file, and on an error. */
static bool read_line(struct reading *reading)
{
    char *text = reading->text;
    size_t length = 0;
    for (int byte = 0;
         byte != '\n' && length < LINE_BYTES - 1 && (byte = getc(reading->file)) != EOF;)
        text[length++] = (char)byte;
    text[length] = '\0';
    if (!length && !ferror(reading->file))
        return false;
    reading->line++;
    if (ferror(reading->file))
        return fail(reading->error, ERROR_INVALID, "%s", strerror(errno));
    if (strlen(text) != length)
        return fail(reading->error, ERROR_INVALID,
                    "this is not plain text; save the file as UTF-8");
    if (length == LINE_BYTES - 1)
        return fail(reading->error, ERROR_INVALID, "a line has at most %d bytes", LINE_BYTES - 2);
    if (strcspn(text, "\r") + 2 < length)
        return fail(reading->error, ERROR_INVALID, "lines must end in LF or CRLF, not CR alone");
    return true;
}

/* A comment begins with # or ;, at the start of the line or after a space. */
static void cut_comment(char *line)
{
    char *at = line;
    while (*at && !(strchr("#;", *at) && (at == line || isspace((unsigned char)at[-1]))))
        at++;
    *at = '\0';
}

static char *trim(char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    for (char *end = text + strlen(text); end > text && isspace((unsigned char)end[-1]);)
        *--end = '\0';
    return text;
}

/* memory_limit is memory-limit. */
static bool same_key(const char *key, const char *name)
{
    while (*name && (*key == *name || (*key == '_' && *name == '-'))) {
        key++;
        name++;
    }
    return !*key && !*name;
}

static bool take(struct reading *reading, const char *key, const char *value)
{
    struct error *error = reading->error;
    const char *section = reading->section;
    if (section[0] && strcmp(section, "paramd") != 0)
        return fail(error, ERROR_INVALID, "'%s' is in [%s], but the only section is [paramd]", key,
                    section);
    for (size_t i = 0; i < SETTING_COUNT; i++) {
        if (!same_key(key, setting_table[i].name))
            continue;
        if (reading->set_on[i])
            return fail(error, ERROR_INVALID, "%s was already set on line %d", key,
                        reading->set_on[i]);
        if (setting_table[i].is_command && reading->has_semicolon_comment)
            return fail(error, ERROR_INVALID,
                        "%s: a ; after a space begins a comment; leave the space out", key);
        reading->set_on[i] = reading->line;
        return settings_set(reading->settings, i, value, error) || fail_within(error, "%s", key);
    }
    /* A file of tokens may have been given by mistake. */
    bool may_be_a_token =
        strlen(key) >= LIMIT_TOKEN_LEAST_BYTES && key[strspn(key, "abcdefghijklmnopqrstuvwxyz-_")];
    error_set(error, ERROR_INVALID, "unknown key '%s'; the keys are", may_be_a_token ? "..." : key);
    for (size_t i = 0; i < SETTING_COUNT; i++)
        error_append(error, "%s %s", i ? "," : "", setting_table[i].name);
    return false;
}

/* Takes a [section], a key and its value, or a line with neither. */
static bool parse_line(struct reading *reading)
{
    char *line = reading->text;
    if (reading->line == 1 && strncmp(line, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
        line += strlen(BYTE_ORDER_MARK);
    reading->has_semicolon_comment = strstr(line, " ;") || strstr(line, "\t;");
    cut_comment(line);
    line = trim(line);
    if (!*line)
        return true;

    bool is_section = *line == '[';
    char *mark = strpbrk(line, is_section ? "]" : "=:");
    if (!mark)
        return fail(reading->error, ERROR_INVALID, "expected 'key = value'");
    *mark = '\0';
    const char *rest = trim(mark + 1);
    if (!is_section)
        return take(reading, trim(line), rest);
    if (*rest && !strchr("#;", *rest))
        return fail(reading->error, ERROR_INVALID, "a [section] needs a line of its own");
    snprintf(reading->section, sizeof reading->section, "%s", line + 1);
    return true;
}

bool config_file_read(const char *path, struct settings *settings, struct error *error)
{
    struct reading reading = {fopen(path, "re"), settings, error};
    if (!reading.file)
        return fail(error, ERROR_INVALID, "%s: %s", path, strerror(errno));

    error->code = ERROR_NONE;
    while (read_line(&reading) && parse_line(&reading))
        continue;
    fclose(reading.file);
    return !error->code || fail_within(error, "%s:%d", path, reading.line);
}
