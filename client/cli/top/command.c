/* paramctl top: a live view of the cluster. */
#include <math.h>
#include <poll.h>

#include "client/cli/interruption.h"
#include "client/cli/json_line.h"
#include "client/cli/parse.h"
#include "client/cli/top/views.h"
#include "common/clock.h"
#include "common/random_id.h"

/* A shard that is frozen for nine tenths of the time escapes ten probes once in 10^10 frames. */
enum { PROBES_IN_A_FRAME = 10 };
static const double SHORTEST_GAP_SECONDS = 0.005, LONGEST_GAP_SECONDS = 0.1;

/* In short naps, since a signal may be taken by one of the library's threads. */
static void pause_until(double deadline)
{
    const double nap_ms = 100;
    for (double left; (left = deadline - clock_now()) > 0 && !interruption_came(NULL);)
        poll(NULL, 0, (int)fmin(ceil(left * 1000), nap_ms));
}

/* The gaps vary, or the probes could keep step with a shard that stalls at a steady beat. */
static bool probe_until(struct monitor *monitor, double due, double interval, struct error *error)
{
    double gap =
        fmin(fmax(interval / PROBES_IN_A_FRAME, SHORTEST_GAP_SECONDS), LONGEST_GAP_SECONDS);
    do {
        pause_until(fmin(clock_now() + gap * (0.5 + (double)random_id() * 0x1p-64), due));
        if (interruption_came(NULL) || !monitor_probe(monitor, error))
            return false;
    } while (clock_now() < due);
    return true;
}

/* Frame 0 has no rates. An interrupt is the usual way to end, and no failure. */
static bool show_frames(struct monitor *monitor, double interval, uint64_t count,
                        struct error *error)
{
    static char buffer[1 << 16]; /* a frame in one write does not flicker */
    setvbuf(stdout, buffer, _IOFBF, sizeof buffer);
    interruption_catch();
    double due = 0;
    for (uint64_t frame = 0; !interruption_came(NULL); frame++) {
        bool ok = probe_until(monitor, due, interval, error);
        double probed = clock_now();
        if (ok)
            monitor_update(monitor);
        if (interruption_came(NULL))
            break;
        if (!ok)
            return false;
        if (monitor->call->json && frame)
            json_line_print(frame_json(monitor));
        else if (!monitor->call->json && (frame || screen_is_live()))
            screen_draw(monitor);
        if (fflush(stdout) != 0 || frame == count)
            break; /* main reports a failed write */
        /* Listing waits for a frozen shard too, and must not use up the time for probes. */
        due = fmax(probed + interval, clock_now() + interval / 2);
    }
    return true;
}

static bool run_top(struct invocation *call, struct error *error)
{
    double interval = 1;
    uint64_t count = UINT64_MAX;
    struct monitor monitor = {call};
    bool ok = parse_seconds(call, "interval", &interval, error) &&
              parse_count(call, "count", &count, error) && connect_lazily(call, error) &&
              show_frames(&monitor, interval, count, error);
    monitor_free(&monitor);
    return ok;
}

static const struct flag top_flags[] = {
    {"interval", "SECONDS", "from one frame to the next (default 1)"},
    {"count", "N", "stop after this many frames (default: at Ctrl-C)"},
    {NULL},
};

const struct command top_command = {
    .name = "top",
    .operands = "",
    .flags = top_flags,
    .summary = "watch the shards, variables and workers live",
    .details =
        "Shows each shard's longest round trip (RTT), and its requests, errors, bytes, and rows\n"
        "pushed and pulled a second. Then come the busiest variables and the workers that lag\n"
        "most. It goes on while a shard is down.\n"
        "In a pipe each frame follows the one before, and with --json each is one line.\n",
    .examples = "  paramctl top\n"
                "  paramctl top --interval 5 --count 12 >top.txt\n"
                "  paramctl top --count 1 --json | jq '.shards[].requests_per_second'\n",
    .run = run_top,
};
