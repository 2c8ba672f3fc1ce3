/* paramctl follow: how fast variables change, as a follower of them sees it. */
#include <inttypes.h>
#include <stdlib.h>

#include "client/cli/description.h"
#include "client/cli/interruption.h"
#include "client/cli/json_line.h"
#include "client/cli/parse.h"
#include "client/cli/words.h"
#include "common/clock.h"

/* Not a table, since each line is printed before the next is known. */
#define LINE_FORMAT "%6s  %10s  %10s  %10s  %s%s\n"

/* What one round brought of one variable. */
struct round_stats {
    uint64_t rows, deleted, bytes;
    bool starts_over;
};

struct watch {
    struct invocation *call;
    struct paramd_follow_options options;
    uint64_t last_round; /* 0 for no end */
    struct paramd_listing *listing;
    const char **names; /* in the listing */
    struct round_stats *stats;
    paramd_follower *follower;
    uint64_t round; /* from 1 */
    double seconds; /* from the end of the round before to the end of this one */
};

static bool read_flags(struct watch *watch, struct error *error)
{
    const struct invocation *call = watch->call;
    if (!parse_seconds(call, "interval", &watch->options.interval, error) ||
        !parse_count(call, "rounds", &watch->last_round, error))
        return false;
    int wire = PARAMD_WIRE_AS_IS;
    if (!parse_choice(call, "wire", wire_words, &wire, error))
        return false;
    watch->options.wire = (enum paramd_wire)wire;
    watch->options.average = flag_value(call, "average") != NULL;
    return true;
}

static bool choose_variables(struct watch *watch, struct error *error)
{
    const struct paramd_listing *listing = watch->listing;
    struct word_list names = {watch->call->operands, watch->call->operand_count};
    for (size_t i = 0; i < names.count; i++)
        if (!description_find(listing, names.words[i]))
            return fail(error, ERROR_NOT_FOUND, "there is no variable '%s'", names.words[i]);
    if (!listing->count)
        return fail(error, ERROR_NOT_FOUND, "the cluster has no variables to follow");
    watch->options.variables = watch->names = allocated(calloc(listing->count, sizeof(char *)));
    watch->stats = allocated(calloc(listing->count, sizeof *watch->stats));
    for (size_t i = 0; i < listing->count; i++) {
        const char *name = listing->variables[i]->definition->name;
        bool suits =
            !watch->options.average || description_has_slot(listing->variables[i], AVERAGE_SLOT);
        if (names.count ? word_list_has(names, name) : suits)
            watch->names[watch->options.variable_count++] = name;
    }
    return watch->options.variable_count || fail(error, ERROR_INVALID,
                                                 "none of the variables keeps an average; that "
                                                 "takes the option 'average' at creation");
}

/* One that fails still has the stats of the shards and variables that answered. */
static bool run_round(struct watch *watch, struct error *error)
{
    struct invocation *call = watch->call;
    memset(watch->stats, 0, watch->options.variable_count * sizeof *watch->stats);
    for (;;) {
        const struct paramd_changes *changes;
        if (!interruption_check(error) ||
            !succeeded(call, paramd_follower_next(watch->follower, &changes, &call->problem),
                       error))
            return false;
        if (!changes)
            return true;
        struct round_stats *stats = &watch->stats[changes->variable];
        stats->starts_over |= changes->starts_over;
        stats->rows += changes->id_count;
        stats->deleted += changes->deleted_count;
        stats->bytes += changes->id_count * changes->width * paramd_dtype_size(changes->dtype) +
                        (changes->id_count + changes->deleted_count) * sizeof(int64_t);
    }
}

static struct phrase format_rate(uint64_t count, double seconds)
{
    struct phrase out = {""};
    phrase_append(&out, "%.1f", (double)count / seconds);
    return out;
}

static void report_stats(const struct watch *watch, const char *name,
                         const struct round_stats *stats)
{
    double seconds = watch->seconds, byte_rate = (double)stats->bytes / seconds;
    if (watch->call->json)
        json_line_print(json_pack(
            "{sI ss sf sb sI sI sI sf sf sf}", "round", (json_int_t)watch->round, "name", name,
            "seconds", seconds, "starts_over", stats->starts_over, "rows", (json_int_t)stats->rows,
            "deleted", (json_int_t)stats->deleted, "bytes", (json_int_t)stats->bytes,
            "rows_per_second", (double)stats->rows / seconds, "deleted_per_second",
            (double)stats->deleted / seconds, "bytes_per_second", byte_rate));
    else
        printf(LINE_FORMAT, format_count(watch->round).text, format_rate(stats->rows, seconds).text,
               format_rate(stats->deleted, seconds).text, format_bytes((uint64_t)byte_rate).text,
               format_shown(name).text,
               !stats->starts_over ? ""
               : watch->round == 1 ? "  (snapshot)"
                                   : "  (starts over)");
}

static void report_problem(const struct watch *watch, const struct error *problem)
{
    struct phrase message = format_printable(problem->message);
    if (watch->call->json)
        json_line_print(json_pack("{sI s{ss ss}}", "round", (json_int_t)watch->round, "problem",
                                  "code", failure_name(problem->code), "message", message.text));
    else
        fprintf(stderr, "paramctl: round %" PRIu64 ": %s; trying again\n", watch->round,
                format_shown(message.text).text);
}

/* The result is that of the last round. An interrupt is the usual way to end, and no failure. */
static bool run_rounds(struct watch *watch, struct error *error)
{
    interruption_catch();
    if (!watch->call->json)
        printf(LINE_FORMAT, "ROUND", "ROWS/S", "DELETED/S", "BYTES/S", "NAME", "");
    double ended = clock_now();
    for (watch->round = 1; fflush(stdout) == 0 && !ferror(stdout); watch->round++) {
        bool ok = run_round(watch, error);
        if (interruption_came(NULL))
            break;
        double now = clock_now();
        watch->seconds = now - ended;
        ended = now;
        for (size_t i = 0; i < watch->options.variable_count; i++)
            report_stats(watch, watch->names[i], &watch->stats[i]);
        if (watch->round == watch->last_round)
            return ok;
        fflush(stdout); /* so that the problem comes after its round */
        if (!ok)
            report_problem(watch, error);
    }
    return true; /* main reports a failed write */
}

static bool run_follow(struct invocation *call, struct error *error)
{
    struct watch watch = {call};
    bool ok =
        read_flags(&watch, error) && connect_cluster(call, error) &&
        succeeded(call, paramd_list(call->client, &watch.listing, &call->problem), error) &&
        choose_variables(&watch, error) &&
        succeeded(call,
                  paramd_follow(call->client, &watch.options, &watch.follower, &call->problem),
                  error) &&
        run_rounds(&watch, error);
    paramd_follower_close(watch.follower);
    free(watch.stats);
    free(watch.names);
    paramd_free(watch.listing);
    return ok;
}

static const struct flag follow_flags[] = {
    {"interval", "SECONDS", "from the start of one round to the next (default 1)"},
    {"rounds", "N", "stop after this many, the snapshot included (default: at Ctrl-C)"},
    {"average", NULL, "the slot 'average' in place of the weights"},
    {"wire", "DTYPE", "receive rows as_is (default), or rounded to float16 or bfloat16"},
    {NULL},
};

const struct command follow_command = {
    .name = "follow",
    .operands = "[NAME]...",
    .max_operands = SIZE_MAX,
    .flags = follow_flags,
    .summary = "show how fast variables change",
    .details =
        "Follows all variables, or those named, as a serving client would, and prints a line for\n"
        "each in each round: the rows changed, keys deleted and bytes received a second. The\n"
        "first round is a snapshot of all rows. It keeps trying while a shard is down, and says\n"
        "when a variable starts over. With --json, each line is one object.\n",
    .examples = "  paramctl follow\n"
                "  paramctl follow users --interval 0.1 --wire bfloat16\n"
                "  paramctl follow users --rounds 2 --json | tail -n 1 | jq .rows_per_second\n",
    .run = run_follow,
};
