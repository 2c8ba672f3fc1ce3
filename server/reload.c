#include "server/reload.h"

#include "server/log.h"

static void warn_of_the_rest(const struct settings *running, const struct settings *fresh)
{
    for (size_t i = 0; i < SETTING_COUNT; i++)
        if (!setting_table[i].reloads && fresh->text_hashes[i] != running->text_hashes[i])
            log_warning("%s has changed, which takes a restart", setting_table[i].name);
}

void reload(const struct launch *launch, struct timed_saves *timer)
{
    static struct settings fresh, merged;
    struct error error;
    bool ok = command_line_settings(launch->line, &fresh, &error);
    /* The new files must suit the shard as it is running, whatever else has changed. */
    merged = *launch->settings;
    merged.guard = fresh.guard;
    if (!ok || !settings_finish(&merged, &error) ||
        !access_reload(launch->access, &merged, &error)) {
        log_error("cannot reload, so all stays as it was: %s", error.message);
        return;
    }
    timed_saves_show(timer, &fresh.guard);
    log_set_level(fresh.log_level);
    warn_of_the_rest(launch->settings, &fresh);
    log_announce("reloaded certificates, tokens and log-level");
}
