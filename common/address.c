#include "common/address.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"
#define HOST_CHARACTERS DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-_"

bool address_parse(const char *text, bool listening, struct address *out, struct error *error)
{
    if (strlen(text) > LIMIT_ADDRESS_BYTES)
        return fail(error, ERROR_INVALID, "an address has at most %d bytes", LIMIT_ADDRESS_BYTES);
    bool bracketed = text[0] == '[';
    const char *host = text + bracketed;
    size_t host_length = strspn(host, bracketed ? DIGITS "abcdefABCDEF.:" : HOST_CHARACTERS);
    const char *separator = bracketed ? "]:" : ":";
    if (!host_length || strncmp(host + host_length, separator, strlen(separator)) != 0)
        return fail(error, ERROR_INVALID, "'%s' is not HOST:PORT, such as " DEFAULT_ADDRESS, text);

    const char *digits = host + host_length + strlen(separator);
    unsigned long port = strtoul(digits, NULL, 10);
    if (!digits[0] || digits[strspn(digits, DIGITS)] || port > 65535 || (!port && !listening))
        return fail(error, ERROR_INVALID, "'%s' is not HOST:PORT with a port from 1 to 65535",
                    text);
    snprintf(out->host, sizeof out->host, "%.*s", (int)host_length, host);
    out->port = (unsigned)port;
    return true;
}

size_t address_list_next(const char **list)
{
    static const char separators[] = ", \t";
    *list += strspn(*list, separators);
    return strcspn(*list, separators);
}
