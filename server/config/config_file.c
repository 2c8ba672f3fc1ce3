#include "server/config/config_file.h"

#include <errno.h>
#include <ini.h>
#include <stdio.h>
#include <string.h>

/* Room for the longest cluster line. */
enum { LINE_BYTES = 128 << 10 };

struct reading {
    FILE *file;
    struct settings *settings;
    int line;
    bool has_semicolon_comment; /* that line does */
    int set_on[SETTING_COUNT];
    struct error *error;
};

static bool has_text_after_section(const char *line)
{
    const char *opening = line + strcspn(line, "[=:#;");
    const char *closing = *opening == '[' ? strchr(opening, ']') : NULL;
    return closing && !strchr("#;", closing[1 + strspn(closing + 1, " \t\r\n")]);
}

/* Stands in for fgets, to count lines and to stop at those that inih would silently cut short. */
static char *read_line(char *buffer, int size, void *context)
{
    struct reading *reading = context;
    int length = 0;
    for (int byte = 0; byte != '\n' && length < size - 1 && (byte = getc(reading->file)) != EOF;)
        buffer[length++] = (char)byte;
    buffer[length] = '\0';
    if (!length && !ferror(reading->file))
        return NULL;
    reading->line++;
    reading->has_semicolon_comment = strstr(buffer, " ;") || strstr(buffer, "\t;");
    if (ferror(reading->file))
        error_set(reading->error, ERROR_INVALID, "%s", strerror(errno));
    else if (strlen(buffer) != (size_t)length)
        error_set(reading->error, ERROR_INVALID, "this is not plain text; save the file as UTF-8");
    else if (length == size - 1)
        error_set(reading->error, ERROR_INVALID, "a line has at most %d bytes", size - 2);
    else if (strcspn(buffer, "\r") + 2 < (size_t)length)
        error_set(reading->error, ERROR_INVALID, "lines must end in LF or CRLF, not CR alone");
    else if (has_text_after_section(buffer))
        error_set(reading->error, ERROR_INVALID, "a [section] needs a line of its own");
    return reading->error->code ? NULL : buffer;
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

static bool take(struct reading *reading, const char *section, const char *key, const char *value)
{
    struct error *error = reading->error;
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

static int on_pair(void *context, const char *section, const char *key, const char *value)
{
    return take(context, section, key, value);
}

bool config_file_read(const char *path, struct settings *settings, struct error *error)
{
    struct reading reading = {fopen(path, "re"), settings, .error = error};
    if (!reading.file)
        return fail(error, ERROR_INVALID, "%s: %s", path, strerror(errno));

    static char inline_comments[] = ";#";
    ini_max_line = LINE_BYTES;
    ini_allow_multiline = false; /* so that an indented key is a key */
    ini_inline_comment_prefixes = inline_comments;
    ini_stop_on_first_error = true;
    error->code = ERROR_NONE;
    int bad_line = ini_parse_stream(read_line, &reading, on_pair, &reading);
    fclose(reading.file);

    if (bad_line && !error->code)
        error_set(error, ERROR_INVALID, "expected 'key = value'");
    return !error->code || fail_within(error, "%s:%d", path, reading.line);
}
