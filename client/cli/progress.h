/*
 * How far a long command has got: one line that is redrawn on a terminal, and elsewhere a plain
 * line now and then. A quick command shows nothing.
 */
#ifndef CLI_PROGRESS_H
#define CLI_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

struct progress {
    FILE *stream;
    bool live;
    double started, next_line; /* on clock_now */
    int drawn_width;           /* of the live line */

    const char *phase;
    uint64_t done_bytes, total_bytes;
    double time_left; /* 0 if that is not known */
};

/* On standard error. */
struct progress progress_start(void);

/* For the library's options, with the progress as its context. */
void progress_report(void *context, const char *phase, uint64_t done_bytes, uint64_t total_bytes);

/* Shows the progress if a line is due at `now`. */
void progress_show(struct progress *progress, double now);

/* Erases the live line. Call it before printing anything else. */
void progress_finish(struct progress *progress);

#endif
