#include "common/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void append(struct error *error, const char *format, va_list arguments)
    __attribute__((format(printf, 2, 0)));

static void append(struct error *error, const char *format, va_list arguments)
{
    size_t used = strlen(error->message);
    vsnprintf(error->message + used, sizeof error->message - used, format, arguments);
}

void error_set(struct error *error, enum error_code code, const char *format, ...)
{
    error->code = code;
    error->message[0] = '\0';
    va_list arguments;
    va_start(arguments, format);
    append(error, format, arguments);
    va_end(arguments);
}

void error_append(struct error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    append(error, format, arguments);
    va_end(arguments);
}

void error_prefix(struct error *error, const char *format, ...)
{
    struct error cause = *error;
    error->message[0] = '\0';
    va_list arguments;
    va_start(arguments, format);
    append(error, format, arguments);
    va_end(arguments);
    error_append(error, ": %s", cause.message);
}

struct size_text size_text(uint64_t bytes)
{
    struct size_text size;
    if (bytes < 100 << 10)
        snprintf(size.text, sizeof size.text, "%u bytes", (unsigned)bytes);
    else
        snprintf(size.text, sizeof size.text, "%.1f MiB", (double)bytes / (1 << 20));
    return size;
}
