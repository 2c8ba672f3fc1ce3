#include "server/reload.h"

#include <string.h>

#include "server/base/log.h"
#include "server/base/problems.h"

static void warn_of_the_rest(const struct settings *running, const struct settings *fresh)
{
    for (size_t i = 0; i < SETTING_COUNT; i++)
        if (!setting_table[i].reloads && fresh->text_hashes[i] != running->text_hashes[i])
            log_warning("%s has changed, which takes a restart", setting_table[i].name);
}

static void keep_path(path_text fresh, const path_text running)
{
    memcpy(fresh, running, sizeof(path_text));
}

/* The port keeps the kind of TLS that it was opened with, and may be open only for its tokens. */
static void keep_what_takes_a_restart(struct settings *merged, const struct settings *running)
{
    struct credential_files *credentials = &merged->credentials;
    if (!credentials->tls_cert[0] != !running->credentials.tls_cert[0]) {
        log_warning("turning TLS on or off takes a restart");
        keep_path(credentials->tls_cert, running->credentials.tls_cert);
        keep_path(credentials->tls_key, running->credentials.tls_key);
        keep_path(credentials->tls_ca, running->credentials.tls_ca);
    }
    if (!credentials->tls_client_ca[0] != !running->credentials.tls_client_ca[0]) {
        log_warning("turning mutual TLS on or off takes a restart");
        keep_path(credentials->tls_client_ca, running->credentials.tls_client_ca);
    }
    if (!settings_have_tokens(merged) && settings_have_tokens(running)) {
        log_warning("doing without tokens takes a restart");
        memcpy(credentials->tokens, running->credentials.tokens, sizeof credentials->tokens);
    }
}

void reload(const struct launch *launch, struct settings *running, struct self_caller *self)
{
    static struct settings fresh, merged;
    struct error error;
    bool ok = command_line_settings(launch->line, &fresh, &error);
    if (ok) {
        /* The new files must suit the shard as it is running, whatever else has changed. */
        merged = *running;
        merged.credentials = fresh.credentials;
        keep_what_takes_a_restart(&merged, running);
        ok = settings_finish(&merged, &error) && access_reload(launch->access, &merged, &error);
    }
    if (!ok) {
        problem_set(CHECK_RELOAD_FAILED, "its last reload failed: %s", error.message);
        log_error("cannot reload, so all stays as it was: %s", error.message);
        return;
    }
    problem_clear(CHECK_RELOAD_FAILED);
    *running = merged;
    self_set_credentials(self, &running->credentials);
    log_set_level(fresh.log_level);
    warn_of_the_rest(running, &fresh);
    struct auth_config *auth = access_hold(launch->access);
    log_announce("reloaded certificates, tokens and log-level; tokens read: %zu",
                 auth->token_count);
    auth_config_release(auth);
}
