/* The command line. */
#ifndef EXAMPLES_OPTIONS_H
#define EXAMPLES_OPTIONS_H

#include <stdbool.h>
#include <stddef.h>

struct options {
    bool evaluate; /* instead of training */
    const char *path;
    const char *server; /* NULL for the library's default */
    size_t worker;
    size_t workers;
    size_t epochs;
    size_t batch_size;
    double lr;
    size_t seed;
    double pause_seconds; /* a longer round trip is reported */
};

/* Exits for --help and for a mistake. */
struct options options_parse(int argc, char **argv);

#endif
