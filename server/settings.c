#include "server/settings.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "proto/transport.h"

enum {
    MAX_THREADS = 1024,
    MAX_GPU = 255,
    MAX_KEEP = 10000,
    MAX_SAVE_SECONDS = 365 * 86400,
    DEFAULT_KEEP = 3,
    MAX_KEEPALIVE_SECONDS = 86400
};

#define DIGITS "0123456789"

static bool parse_number(const char *text, unsigned low, unsigned high, unsigned *out,
                         struct error *error)
{
    unsigned long value = strtoul(text, NULL, 10);
    if (!text[0] || text[strspn(text, DIGITS)] || value < low || value > high)
        return fail(error, ERROR_INVALID, "'%s' is not a whole number from %u to %u", text, low,
                    high);
    *out = (unsigned)value;
    return true;
}

static bool add_shard(struct settings *settings, const char *text, size_t length,
                      struct error *error)
{
    if (settings->shard_count == LIMIT_SHARDS)
        return fail(error, ERROR_INVALID, "a cluster has at most %d shards", LIMIT_SHARDS);
    if (length > LIMIT_ADDRESS_BYTES)
        return fail(error, ERROR_INVALID, "an address has at most %d bytes", LIMIT_ADDRESS_BYTES);
    char *address = settings->cluster[settings->shard_count];
    snprintf(address, sizeof(address_text), "%.*s", (int)length, text);
    if (!address_parse(address, false, &(struct address){0}, error))
        return false;
    for (unsigned other = 0; other < settings->shard_count; other++)
        if (strcmp(settings->cluster[other], address) == 0)
            return fail(error, ERROR_INVALID, "%s is listed twice", address);
    settings->shard_count++;
    return true;
}

static bool parse_cluster(struct settings *settings, const char *text, struct error *error)
{
    static const char separators[] = ", \t";
    settings->shard_count = 0;
    while (*(text += strspn(text, separators))) {
        size_t length = strcspn(text, separators);
        if (!add_shard(settings, text, length, error))
            return false;
        text += length;
    }
    return settings->shard_count || fail(error, ERROR_INVALID, "the list of addresses is empty");
}

static bool parse_cluster_name(struct settings *settings, const char *text, struct error *error)
{
    size_t length = strspn(text, DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-_");
    if (!length || text[length] || length > CLUSTER_NAME_BYTES)
        return fail(error, ERROR_INVALID, "'%s' is not 1 to %d of a-z, A-Z, 0-9, '.', '-' and '_'",
                    text, CLUSTER_NAME_BYTES);
    memcpy(settings->cluster_name, text, length + 1);
    return true;
}

static bool parse_shard(struct settings *settings, const char *text, struct error *error)
{
    settings->has_shard = true;
    return parse_number(text, 0, LIMIT_SHARDS - 1, &settings->shard, error);
}

static bool parse_listen(struct settings *settings, const char *text, struct error *error)
{
    snprintf(settings->listen, sizeof settings->listen, "%s", text);
    return address_parse(text, true, &(struct address){0}, error);
}

static bool parse_threads(struct settings *settings, const char *text, struct error *error)
{
    return parse_number(text, 1, MAX_THREADS, &settings->threads, error);
}

static bool parse_device(struct settings *settings, const char *text, struct error *error)
{
    unsigned gpu = 0;
    bool cpu = strcasecmp(text, "cpu") == 0;
    bool known =
        cpu || strcasecmp(text, "cuda") == 0 ||
        (strncasecmp(text, "cuda:", 5) == 0 && parse_number(text + 5, 0, MAX_GPU, &gpu, error));
    settings->gpu = cpu ? NO_GPU : (int)gpu;
    return known || fail(error, ERROR_INVALID, "'%s' is not cpu, or cuda:K with K from 0 to %d",
                         text, MAX_GPU);
}

/* Gives what follows a plain decimal number, or NULL if there is none. */
static const char *split_quantity(const char *text, double *number)
{
    char *rest;
    *number = strtod(text, &rest);
    return rest > text && rest == text + strspn(text, DIGITS ".") ? rest + strspn(rest, " ") : NULL;
}

static bool parse_memory_limit(struct settings *settings, const char *text, struct error *error)
{
    static const char *const units[][3] = {{"", "B", "B"},
                                           {"K", "KB", "KiB"},
                                           {"M", "MB", "MiB"},
                                           {"G", "GB", "GiB"},
                                           {"T", "TB", "TiB"}};
    double number;
    const char *rest = split_quantity(text, &number);
    for (size_t power = 0; rest && power < sizeof units / sizeof *units; power++) {
        double bytes = number * (double)(UINT64_C(1) << 10 * power);
        for (size_t i = 0; i < 3; i++) {
            if (strcasecmp(rest, units[power][i]) == 0 && bytes >= 1 << 10 && bytes <= 0x1p60) {
                settings->memory_limit_bytes = (uint64_t)bytes;
                return true;
            }
        }
    }
    return fail(error, ERROR_INVALID, "'%s' is not a size of at least 1K, such as 512M or 1.5G",
                text);
}

static bool parse_instruction_set(struct settings *settings, const char *text, struct error *error)
{
    bool best = strcmp(text, "auto") == 0;
    settings->instruction_set = best ? instruction_set_best() : instruction_set_find(text);
    if (settings->instruction_set)
        return true;
    error_set(error, ERROR_INVALID, "'%s' is not one of the choices on this processor: auto", text);
    for (const struct instruction_set *set = instruction_sets; set->name; set++)
        if (set->runs_here())
            error_append(error, ", %s", set->name);
    return false;
}

static bool parse_keepalive(struct settings *settings, const char *text, struct error *error)
{
    return parse_number(text, 1, MAX_KEEPALIVE_SECONDS, &settings->keepalive_seconds, error);
}

static bool parse_text(const char *text, char *out, size_t most, struct error *error)
{
    return (size_t)snprintf(out, most + 1, "%s", text) <= most ||
           fail(error, ERROR_INVALID, "it has at most %zu bytes", most);
}

static bool parse_data_dir(struct settings *settings, const char *text, struct error *error)
{
    /* No shell has seen a config file, so these would become part of a directory's name. */
    if (!text[0] || strchr("~$\"'", text[0]))
        return fail(error, ERROR_INVALID,
                    "'%s' is not a path; write one out, without quotes, ~ or $", text);
    return parse_text(text, settings->data_dir, LIMIT_DATA_DIR_BYTES, error);
}

static bool parse_save_every(struct settings *settings, const char *text, struct error *error)
{
    static const struct {
        const char *name;
        double seconds;
    } units[] = {{"", 1}, {"s", 1}, {"m", 60}, {"min", 60}, {"h", 3600}, {"d", 86400}};
    double number;
    const char *unit = split_quantity(strcasecmp(text, "never") == 0 ? "0" : text, &number);
    for (size_t i = 0; unit && i < sizeof units / sizeof *units; i++) {
        double seconds = number * units[i].seconds;
        if (strcasecmp(unit, units[i].name) == 0 && (seconds == 0 || seconds >= 0.1) &&
            seconds <= MAX_SAVE_SECONDS) {
            settings->save_every_seconds = seconds;
            return true;
        }
    }
    return fail(error, ERROR_INVALID,
                "'%s' is not never or a time from 0.1s to 365d, such as 90, 15m or 2h", text);
}

static bool parse_keep(struct settings *settings, const char *text, struct error *error)
{
    return parse_number(text, 1, MAX_KEEP, &settings->keep, error);
}

static bool parse_after_save(struct settings *settings, const char *text, struct error *error)
{
    const char *closing = text[0] == '"' || text[0] == '\'' ? strchr(text + 1, text[0]) : NULL;
    if (closing && !closing[1] && strchr(text, ' '))
        return fail(error, ERROR_INVALID,
                    "write the command without quotes around the whole of it");
    return parse_text(text, settings->after_save, COMMAND_BYTES, error);
}

const struct setting setting_table[] = {
    {"cluster", "ADDR,ADDR,...", "every shard's HOST:PORT, in the same order on all of them",
     parse_cluster},
    {"cluster-name", "NAME", "the same on all shards (default paramd)", parse_cluster_name},
    {"shard", "I", "which of the cluster's shards this is, from 0", parse_shard},
    {"listen", "ADDR", "default: this shard's entry in the cluster, or " DEFAULT_ADDRESS,
     parse_listen},
    {"threads", "N", "threads that serve requests (default: one for each CPU)", parse_threads},
    {"device", "cpu|cuda:K", "where weights and slots are kept and updated (default cpu)",
     parse_device},
    {"memory-limit", "SIZE", "for them, such as 16G (default: 80% of RAM, 90% of a GPU)",
     parse_memory_limit},
    {"instruction-set", "NAME", "auto (default), avx512, avx2, neon or scalar",
     parse_instruction_set},
    {"keepalive", "SECONDS", "of silence before a client is pinged (default 20)", parse_keepalive},
    {"data-dir", "DIR", "for checkpoints, and the save when it stops (default: none)",
     parse_data_dir},
    {"save-every", "TIME", "save the cluster on a timer, such as 15m (default: never)",
     parse_save_every},
    {"keep", "N", "how many of those timed checkpoints to keep (default 3)", parse_keep},
    {"after-save", "COMMAND", "run by sh after each checkpoint, on each shard", parse_after_save,
     .is_command = true},
};

void settings_init(struct settings *settings)
{
    cpu_set_t cpus;
    bool known = sched_getaffinity(0, sizeof cpus, &cpus) == 0;
    *settings = (struct settings){
        .cluster_name = "paramd",
        .threads = known ? (unsigned)CPU_COUNT(&cpus) : MAX_THREADS,
        .gpu = NO_GPU,
        .keep = DEFAULT_KEEP,
        .instruction_set = instruction_set_best(),
        .keepalive_seconds = DEFAULT_KEEPALIVE_SECONDS,
    };
}

bool settings_finish(struct settings *settings, struct error *error)
{
    unsigned count = settings->shard_count;
    if (count > 1 && !settings->has_shard)
        return fail(error, ERROR_INVALID, "the cluster has %u shards: set shard to one of 0 to %u",
                    count, count - 1);
    if (settings->shard && !count)
        return fail(error, ERROR_INVALID, "shard is %u, but no cluster is set", settings->shard);
    if (settings->shard && settings->shard >= count)
        return fail(error, ERROR_INVALID, "shard is %u, but the cluster's shards are 0 to %u",
                    settings->shard, count - 1);
    if (!settings->data_dir[0] && (settings->save_every_seconds > 0 || settings->after_save[0]))
        return fail(error, ERROR_INVALID, "%s needs a data-dir",
                    settings->after_save[0] ? "after-save" : "save-every");
    if (!settings->listen[0])
        memcpy(settings->listen,
               count ? settings->cluster[settings->shard] : (address_text){DEFAULT_ADDRESS},
               sizeof settings->listen);
    return true;
}
