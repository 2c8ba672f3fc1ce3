/*
 * A frame of top as text. It sets no mode of the terminal, so nothing has to be undone, however the
 * process ends or is suspended, and the last frame stays in view.
 */
#include <langinfo.h>
#include <limits.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#include "client/cli/description.h"
#include "client/cli/nodes.h"
#include "client/cli/top/views.h"
#include "client/cli/workers.h"

#define CURSOR_HOME "\033[H"
#define ERASE_LINE "\033[K"
#define ERASE_BELOW "\033[J"

enum {
    TITLE_LINES = 2,
    TABLE_LINES = 2, /* a blank one, and the headings */
    ROWS_IN_A_PIPE = 10,
    SHORTEST_SPARKLINE = 8,
    FIGURES_WIDTH = 86 /* of the shards' table with that sparkline, up to the addresses */
};

struct screen {
    const struct monitor *monitor;
    FILE *out;
    int width;
    size_t height; /* 0 for no limit */
    bool in_ascii;
};

bool screen_is_live(void)
{
    const char *terminal = getenv("TERM");
    return isatty(STDOUT_FILENO) && terminal && strcmp(terminal, "dumb") != 0;
}

/* Not by setlocale, since the library has threads. */
static bool locale_is_utf8(void)
{
    locale_t locale = newlocale(LC_CTYPE_MASK, "", 0);
    bool is_utf8 = locale && strcmp(nl_langinfo_l(CODESET, locale), "UTF-8") == 0;
    if (locale)
        freelocale(locale);
    return is_utf8;
}

/* In at most five characters, as "0.5", "12" or "34.5k". */
static struct phrase format_rate(double rate)
{
    static const char *const prefixes[] = {"", "k", "M", "G", "T", "P", "E"};
    if (isnan(rate))
        return (struct phrase){"-"};
    size_t prefix = 0;
    for (; rate >= 999.5 && prefix + 1 < sizeof prefixes / sizeof *prefixes; prefix++)
        rate /= 1000;
    struct phrase out = {""};
    phrase_append(&out, "%.*f%s", rate > 0 && rate < 99.95, rate, prefixes[prefix]);
    return out;
}

/* The same, always as wide, so that columns keep their places from one frame to the next. */
static struct phrase rate_cell(double rate)
{
    struct phrase out = {""};
    phrase_append(&out, "%5s", format_rate(rate).text);
    return out;
}

/* As wide, as "0.4ms", "120ms" or "1.8s". */
static struct phrase time_cell(double seconds)
{
    struct phrase out = {""};
    if (isnan(seconds))
        phrase_append(&out, "%5s", "-");
    else if (seconds < 0.9995)
        phrase_append(&out, "%3.*fms", seconds < 0.00995, seconds * 1e3);
    else
        phrase_append(&out, "%4.*fs", seconds < 99.95, seconds);
    return out;
}

static struct phrase draw_trend(const struct screen *screen, const struct sparkline *line)
{
    int length = screen->height ? (screen->width - FIGURES_WIDTH) / 4 + SHORTEST_SPARKLINE
                                : 2 * SHORTEST_SPARKLINE;
    return sparkline_draw(line, (size_t)fmin(fmax(length, SHORTEST_SPARKLINE), SPARKLINE_LENGTH),
                          screen->in_ascii);
}

static void draw_line(const struct screen *screen, const char *text)
{
    struct phrase line = format_shown(text);
    text_cut(line.text, screen->width);
    fprintf(screen->out, "%s\n", line.text);
}

static void draw_title(const struct screen *screen, size_t down)
{
    const struct monitor *monitor = screen->monitor;
    const struct paramd_cluster_status *status = monitor->status;
    struct phrase line;
    strftime(line.text, sizeof line.text, "%T",
             localtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
    phrase_append(&line, "  cluster '%s': %zu of %s up", status->name, status->shard_count - down,
                  format_counted(status->shard_count, "shard").text);
    if (monitor->lists)
        phrase_append(&line, ", %s", format_counted(monitor->listing->count, "variable").text);
    draw_line(screen, line.text);

    static const char *const nouns[RATE_COUNT] = {[RATE_REQUESTS] = "requests",
                                                  [RATE_ERRORS] = "errors",
                                                  [RATE_RECEIVED] = "bytes in",
                                                  [RATE_SENT] = "bytes out"};
    line = (struct phrase){"each second:"};
    for (size_t rate = 0; rate <= RATE_SENT; rate++) {
        double sum = NAN;
        for (size_t i = 0; i < status->shard_count; i++)
            if (!isnan(monitor->shards[i].rates[rate]))
                sum = fmax(sum, 0) + monitor->shards[i].rates[rate];
        phrase_append(&line, "%s %s %s", rate ? "," : "", format_rate(sum).text, nouns[rate]);
    }
    draw_line(screen, line.text);
}

static void add_shard(const struct screen *screen, struct table *table, size_t index)
{
    const struct paramd_shard_status *shard = screen->monitor->status->shards[index];
    const struct shard_trend *trend = &screen->monitor->shards[index];
    struct phrase memory = {""};
    if (shard->memory_limit_bytes)
        phrase_append(&memory, "%.0f%%",
                      100 * (double)shard->memory_bytes / (double)shard->memory_limit_bytes);
    table_row(
        table, format_count(index).text, shard->code ? "DOWN" : format_duration(shard->uptime).text,
        time_cell(shard->code ? NAN : trend->round_trip).text,
        draw_trend(screen, &trend->requests).text, rate_cell(trend->rates[RATE_REQUESTS]).text,
        rate_cell(trend->rates[RATE_ERRORS]).text, rate_cell(trend->rates[RATE_RECEIVED]).text,
        rate_cell(trend->rates[RATE_SENT]).text, rate_cell(trend->rates[RATE_PUSHED]).text,
        rate_cell(trend->rates[RATE_PULLED]).text, memory.text,
        shard->code ? "" : format_count(shard->calls).text, shard->address);
}

/* The library's messages name the shard, and a shard's own do not. */
static void draw_problem(const struct screen *screen, size_t index)
{
    const struct paramd_shard_status *shard = screen->monitor->status->shards[index];
    struct phrase line = {""};
    if (!strstr(shard->problem, shard->address))
        phrase_append(&line, "shard %zu (%s): ", index, shard->address);
    phrase_append(&line, "%s", shard->problem);
    draw_line(screen, line.text);
}

/* Gives the lines that it took. The problems come first, so that a small screen has them. */
static size_t draw_shards(const struct screen *screen)
{
    const struct paramd_cluster_status *status = screen->monitor->status;
    size_t down = 0;
    for (size_t i = 0; i < status->shard_count; i++)
        down += status->shards[i]->code != PARAMD_OK;
    draw_title(screen, down);
    for (size_t i = 0; i < status->shard_count; i++)
        if (status->shards[i]->code)
            draw_problem(screen, i);
    struct table table = {"rrrlrrrrrrrrl"};
    table_row(&table, "SHARD", "UPTIME", "RTT", "TREND", "REQ/S", "ERR/S", "IN/S", "OUT/S",
              "PUSH/S", "PULL/S", "MEM", "CALLS", "ADDRESS");
    for (size_t i = 0; i < status->shard_count; i++)
        add_shard(screen, &table, i);
    fputc('\n', screen->out);
    table_finish_within(&table, screen->out, screen->width);
    return TITLE_LINES + down + TABLE_LINES + status->shard_count;
}

/* Gives the lines that it took. */
static size_t draw_replication(const struct screen *screen)
{
    const struct paramd_cluster_status *status = screen->monitor->status;
    if (!status->managed)
        return 0;
    struct table table = replication_table();
    for (size_t i = 0; i < status->shard_count; i++)
        replication_add_row(&table, i, status->shards[i]->address, status->shards[i]->replication);
    fputc('\n', screen->out);
    table_finish_within(&table, screen->out, screen->width);
    return TABLE_LINES + status->shard_count;
}

/* Rates within a factor of two count as alike, so that rows do not jump about. */
static int pace_of(const struct variable_trend *trend)
{
    return trend->step_rate > 0 ? ilogb(trend->step_rate) : INT_MIN;
}

static int compare_variables(const void *a, const void *b)
{
    const struct variable_trend *left = *(const struct variable_trend *const *)a;
    const struct variable_trend *right = *(const struct variable_trend *const *)b;
    if (pace_of(left) != pace_of(right))
        return pace_of(left) > pace_of(right) ? -1 : 1;
    if (left->description->memory_bytes != right->description->memory_bytes)
        return left->description->memory_bytes > right->description->memory_bytes ? -1 : 1;
    return left < right ? -1 : 1;
}

static void draw_variables(const struct screen *screen, size_t rows)
{
    size_t count = screen->monitor->listing->count;
    const struct variable_trend **order = allocated(calloc(count, sizeof *order));
    for (size_t i = 0; i < count; i++)
        order[i] = &screen->monitor->variables[i];
    qsort(order, count, sizeof *order, compare_variables);
    struct table table = {"llrrrr"};
    table_row(&table, "VARIABLE", "TREND", "STEPS/S", "STEP", "MEMORY", "ROWS");
    for (size_t i = 0; i < rows; i++) {
        const struct paramd_description *variable = order[i]->description;
        table_row(&table, variable->definition->name, draw_trend(screen, &order[i]->steps).text,
                  format_rate(order[i]->step_rate).text, format_count(variable->step).text,
                  format_bytes(variable->memory_bytes).text,
                  format_count(description_rows(variable)).text);
    }
    fputc('\n', screen->out);
    table_finish_within(&table, screen->out, screen->width);
    free(order);
}

static int compare_jobs(const void *a, const void *b)
{
    const struct job_trend *left = a, *right = b;
    if (left->memory_bytes != right->memory_bytes)
        return left->memory_bytes > right->memory_bytes ? -1 : 1;
    return strcmp(left->name, right->name);
}

static void draw_jobs(const struct screen *screen, size_t rows)
{
    size_t count = screen->monitor->job_count;
    struct job_trend *order = allocated(calloc(count, sizeof *order));
    qsort(memcpy(order, screen->monitor->jobs, count * sizeof *order), count, sizeof *order,
          compare_jobs);
    struct table table = {"lrrr"};
    table_row(&table, "JOB", "STEPS/S", "MEMORY", "VARIABLES");
    for (size_t i = 0; i < rows; i++)
        table_row(&table, order[i].name, format_rate(order[i].step_rate).text,
                  format_bytes(order[i].memory_bytes).text, format_count(order[i].variables).text);
    fputc('\n', screen->out);
    table_finish_within(&table, screen->out, screen->width);
    free(order);
}

static int compare_workers(const void *a, const void *b)
{
    const struct paramd_worker *left = *(const struct paramd_worker *const *)a;
    const struct paramd_worker *right = *(const struct paramd_worker *const *)b;
    if (left->lag != right->lag)
        return left->lag > right->lag ? -1 : 1;
    int by_group = strcmp(left->group, right->group);
    return by_group ? by_group : (int)left->rank - (int)right->rank;
}

/* From malloc: those that have not left, and the furthest behind first. */
static const struct paramd_worker **order_workers(const struct monitor *monitor, size_t *count)
{
    size_t all = monitor->workers ? monitor->workers->count : 0;
    const struct paramd_worker **order = allocated(calloc(all + 1, sizeof *order));
    *count = 0;
    for (size_t i = 0; i < all; i++)
        if (strcmp(monitor->workers->workers[i]->state, "left") != 0)
            order[(*count)++] = monitor->workers->workers[i];
    qsort(order, *count, sizeof *order, compare_workers);
    return order;
}

static void draw_workers(const struct screen *screen, const struct paramd_worker **order,
                         size_t rows)
{
    struct table table = worker_table();
    for (size_t i = 0; i < rows; i++)
        worker_add_row(&table, order[i]);
    fputc('\n', screen->out);
    table_finish_within(&table, screen->out, screen->width);
}

static size_t lines_for(size_t rows)
{
    return rows ? rows + TABLE_LINES : 0;
}

static size_t rows_within(size_t lines, size_t wanted)
{
    size_t available = lines > TABLE_LINES ? lines - TABLE_LINES : 0;
    return wanted < available ? wanted : available;
}

/* Jobs have up to a third of what the shards leave. Variables and workers share the rest. */
static void draw_frame(const struct screen *screen)
{
    size_t used = draw_shards(screen);
    used += draw_replication(screen);
    size_t lines = !screen->height         ? lines_for(ROWS_IN_A_PIPE)
                   : screen->height > used ? (screen->height - used) / 3
                                           : 0;
    size_t jobs = rows_within(lines, screen->monitor->lists ? screen->monitor->job_count : 0);
    if (jobs)
        draw_jobs(screen, jobs);
    used += lines_for(jobs);
    size_t variables = screen->monitor->lists ? screen->monitor->listing->count : 0;
    size_t workers;
    const struct paramd_worker **order = order_workers(screen->monitor, &workers);
    if (screen->height) {
        size_t left = screen->height > used ? screen->height - used : 0;
        variables = rows_within(left - lines_for(rows_within(left / 2, workers)), variables);
        workers = rows_within(left - lines_for(variables), workers);
    } else {
        variables = rows_within(lines_for(ROWS_IN_A_PIPE), variables);
        workers = rows_within(lines_for(ROWS_IN_A_PIPE), workers);
    }
    if (variables)
        draw_variables(screen, variables);
    if (workers)
        draw_workers(screen, order, workers);
    free(order);
}

void screen_draw(const struct monitor *monitor)
{
    struct screen screen = {monitor, stdout, INT_MAX, .in_ascii = !locale_is_utf8()};
    if (!screen_is_live()) {
        draw_frame(&screen);
        putchar('\n');
        return;
    }
    struct winsize size;
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || !size.ws_col || !size.ws_row)
        size = (struct winsize){.ws_row = 24, .ws_col = 80};
    screen.width = size.ws_col;
    screen.height = size.ws_row > 1 ? size.ws_row - 1U : 1; /* the last line has the cursor */
    char *text;
    screen.out = allocated(open_memstream(&text, &(size_t){0}));
    draw_frame(&screen);
    fclose(screen.out);
    fputs(CURSOR_HOME, stdout);
    char *rest = allocated(text);
    for (size_t line = 0; line < screen.height && rest && *rest; line++)
        printf(ERASE_LINE "%s\n", strsep(&rest, "\n"));
    fputs(ERASE_BELOW, stdout);
    free(text);
}
