#include "client/cli/progress.h"

#include <math.h>
#include <unistd.h>

#include "client/cli/format.h"
#include "common/clock.h"

static const double LIVE_AFTER_SECONDS = 0.5, LIVE_EVERY_SECONDS = 0.1;
static const double PLAIN_AFTER_SECONDS = 2, PLAIN_EVERY_SECONDS = 10;

struct progress progress_start(void)
{
    return (struct progress){stderr, isatty(STDERR_FILENO), clock_now()};
}

void progress_report(void *context, const char *phase, uint64_t done_bytes, uint64_t total_bytes)
{
    struct progress *progress = context;
    progress->phase = phase;
    progress->done_bytes = done_bytes;
    progress->total_bytes = total_bytes;
    progress_show(progress, clock_now());
}

static struct phrase describe(const struct progress *progress, double elapsed)
{
    struct phrase line = {""};
    phrase_append(&line, "%s: ", progress->phase);
    if (progress->total_bytes)
        phrase_append(&line, "%s of %s (%d%%), ", format_bytes(progress->done_bytes).text,
                      format_bytes(progress->total_bytes).text,
                      (int)(100 * (double)progress->done_bytes / (double)progress->total_bytes));
    phrase_append(&line, "%s", format_duration(elapsed).text);
    if (progress->time_left > 0)
        phrase_append(&line, ", %s left", format_duration(ceil(progress->time_left)).text);
    return line;
}

void progress_show(struct progress *progress, double now)
{
    double elapsed = now - progress->started;
    if (elapsed < (progress->live ? LIVE_AFTER_SECONDS : PLAIN_AFTER_SECONDS) ||
        now < progress->next_line)
        return;
    progress->next_line = now + (progress->live ? LIVE_EVERY_SECONDS : PLAIN_EVERY_SECONDS);
    struct phrase line = describe(progress, elapsed);
    if (progress->live) /* Spaces cover a longer line, on any kind of terminal. */
        progress->drawn_width =
            fprintf(progress->stream, "\r%-*s", progress->drawn_width, line.text) - 1;
    else
        fprintf(progress->stream, "%s\n", line.text);
}

void progress_finish(struct progress *progress)
{
    if (progress->drawn_width > 0)
        fprintf(progress->stream, "\r%*s\r", progress->drawn_width, "");
    progress->drawn_width = 0;
}
