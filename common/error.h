/* A function that can fail returns false or NULL, having filled in the caller's struct error. */
#ifndef COMMON_ERROR_H
#define COMMON_ERROR_H

#include <stdbool.h>
#include <stdint.h>

/* The numbers are gRPC's status codes, and libparamd's. */
enum error_code {
    ERROR_NONE = 0,
    ERROR_CANCELLED = 1,
    ERROR_OUTCOME_UNKNOWN = 2,
    ERROR_INVALID = 3,
    ERROR_TIMEOUT = 4,
    ERROR_NOT_FOUND = 5,
    ERROR_CONFLICT = 6,
    ERROR_FORBIDDEN = 7,
    ERROR_EXHAUSTED = 8,
    ERROR_MISMATCH = 9,
    ERROR_ABORTED = 10,
    ERROR_DAMAGED = 11,
    ERROR_UNSUPPORTED = 12,
    ERROR_INTERNAL = 13,
    ERROR_UNAVAILABLE = 14,
    ERROR_STATE_LOST = 15,
    ERROR_UNAUTHENTICATED = 16,
    ERROR_FILE = 17 /* the client's own, and never sent */
};

enum { ERROR_MESSAGE_BYTES = 1024 };

struct error {
    enum error_code code;
    char message[ERROR_MESSAGE_BYTES];
};

__attribute__((format(printf, 3, 4))) void error_set(struct error *error, enum error_code code,
                                                     const char *format, ...);

/* Put context before or after the message. */
__attribute__((format(printf, 2, 3))) void error_prefix(struct error *error, const char *format,
                                                        ...);
__attribute__((format(printf, 2, 3))) void error_append(struct error *error, const char *format,
                                                        ...);

/* A size for a message, in MiB unless that would hide it. Use it as size_text(bytes).text. */
struct size_text {
    char text[32];
};
struct size_text size_text(uint64_t bytes);

/* `return fail(...)`. Macros, so that compilers and analysers can see that they yield false. */
#define fail(error, ...) (error_set(error, __VA_ARGS__), false)
#define fail_within(error, ...) (error_prefix(error, __VA_ARGS__), false)
#define fail_no_memory(error) fail(error, ERROR_EXHAUSTED, "out of memory")

#endif
