#include "config.h"

#include "server/metrics/diagnosis.h"

#include <math.h>
#include <stdio.h>

#include "server/checkpoint/offsite.h"
#include "server/store/catalog.h"
#include "server/store/finite.h"

/* As in conf/alerts.yml. */
enum { OLD_INTERVALS = 3, OLD_SECONDS = 3600, CERTIFICATE_DAYS = 14 };

double diagnosis_checkpoint_age(const struct data_dir *dir, double started)
{
    double saved = (double)dir->checkpoint_us / 1e6;
    return fmax(0, wall_clock_now() - (saved > 0 ? saved : started));
}

double diagnosis_remote_behind(const struct data_dir *dir)
{
    int64_t since_us = dir->checkpoints.offsite ? dir->checkpoints.offsite->behind_since_us : 0;
    /* Never 0 while it is behind, whatever the clock does. */
    return since_us ? fmax(1e-3, wall_clock_now() - (double)since_us / 1e6) : 0;
}

void diagnosis_check_times(const struct metrics_sources *sources, double started)
{
    const struct data_dir *dir = sources->dir;
    bool behind = dir && sources->shard->changes != dir->changes_in_checkpoint;
    double age = behind ? diagnosis_checkpoint_age(dir, started) : 0;
    if (age > fmax(OLD_INTERVALS * sources->settings->save_every_seconds, OLD_SECONDS))
        problem_set(
            CHECK_SAVE_OLD,
            "it has changes that a crash would lose, and no checkpoint from the last %.1f hours",
            age / 3600);
    else
        problem_clear(CHECK_SAVE_OLD);

    double lag = dir ? diagnosis_remote_behind(dir) : 0;
    if (lag > fmax(OLD_INTERVALS * sources->settings->save_every_seconds, OLD_SECONDS))
        problem_set(CHECK_REMOTE_BEHIND, "checkpoint-remote is %.1f hours behind", lag / 3600);
    else
        problem_clear(CHECK_REMOTE_BEHIND);

    struct auth_config *auth = sources->access ? access_hold(sources->access) : NULL;
    double days = auth && auth->certificate ? (auth->certificate_expiry - wall_clock_now()) / 86400
                                            : INFINITY;
    if (auth)
        auth_config_release(auth);
    if (days < CERTIFICATE_DAYS)
        problem_set(CHECK_CERTIFICATE_EXPIRING,
                    days > 0 ? "its certificate expires in %.1f days"
                             : "its certificate expired %.1f days ago",
                    fabs(days));
    else
        problem_clear(CHECK_CERTIFICATE_EXPIRING);
}

bool diagnosis_check_values(struct store *store, bool reads, struct error *error)
{
    struct variable_list list;
    if (!catalog_acquire_all(store, &list))
        return fail_no_memory(error);
    struct error found = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < list.count; i++) {
        struct variable *variable = list.variables[i];
        ok = !reads || variable_count_not_finite(store, variable, error);
        uint64_t count = variable_stats(variable)->not_finite;
        if (count)
            error_append(&found, "%s %" PRIu64 " in '%s'", found.message[0] ? "," : "", count,
                         variable_definition(variable)->name);
    }
    variable_list_release(store, &list);
    if (found.message[0])
        problem_set(CHECK_NOT_FINITE, "it has values that are infinite or NaN:%s", found.message);
    else if (ok)
        problem_clear(CHECK_NOT_FINITE);
    return ok;
}

static struct common_setting presence(const char *name, bool is_set)
{
    return is_set ? (struct common_setting){name, "set"} : (struct common_setting){name, "not set"};
}

/* Paths, commands and sizes may suit each host, so only whether they are set must agree. */
size_t diagnosis_settings(const struct settings *settings, struct common_setting *out)
{
    struct common_setting *next = out;
    *next++ = (struct common_setting){"version", PACKAGE_VERSION};
    *next++ = presence("data-dir", settings->data_dir[0]);
    *next++ = presence("after-save", settings->after_save[0]);
    *next++ = presence("tls-client-ca", settings->credentials.tls_client_ca[0]);
    *next++ = presence("a token file", settings_have_tokens(settings));
    *next = (struct common_setting){"keep"};
    snprintf(next++->value, sizeof next->value, "%u", settings->keep);
    *next++ = presence("checkpoint-remote", settings->checkpoint_remote[0]);
    /* Only shard 0 reads it, so the others may leave it out. */
    *next = (struct common_setting){"save-every", "never"};
    if (settings->save_every_seconds > 0)
        snprintf(next->value, sizeof next->value, "%gs", settings->save_every_seconds);
    next +=
        settings->shard == 0 || settings_are_managed(settings) || settings->save_every_seconds > 0;
    return (size_t)(next - out);
}
