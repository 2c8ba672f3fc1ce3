/* paramd: reads its settings, checks them, and runs one shard or node. */
#include <errno.h>
#include <libgen.h>
#include <openssl/crypto.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "server/base/address_space.h"
#include "server/base/descriptors.h"
#include "server/base/log.h"
#include "server/checkpoint/owner.h"
#include "server/config/exposure.h"
#include "server/daemon.h"
#include "server/managed.h"
#include "server/map/etcd.h"
#include "server/map/view.h"
#include "server/node/volume.h"
#include "server/remote/remote.h"

/*
 * One that is missing will be made, in the nearest that is not. Only trying tells whether that will
 * work: permissions say nothing of root, of /proc or of a link to a volume that is not mounted.
 */
static bool check_data_dir(const char *given, struct error *error)
{
    path_text copy, probe;
    char *path = memcpy(copy, given, strlen(given) + 1);
    for (size_t end = strlen(path); end > 1 && path[end - 1] == '/';)
        path[--end] = '\0'; /* or lstat would follow a link */
    while (lstat(path, &(struct stat){0}) != 0 && errno == ENOENT && strcmp(path, ".") != 0)
        path = dirname(path);
    struct stat status;
    if (stat(path, &status) != 0 || access(path, R_OK) != 0)
        return fail(error, ERROR_INVALID, "data-dir: %s: %s", path, strerror(errno));
    if (!S_ISDIR(status.st_mode))
        return fail(error, ERROR_INVALID, "data-dir: %s is not a directory", path);
    snprintf(probe, sizeof probe, "%s/.paramd-check-XXXXXX", path);
    if (mkdtemp(probe))
        rmdir(probe);
    else if (errno != ENOSPC && errno != EDQUOT) /* a shard must be able to start on a full disk */
        return fail(error, ERROR_INVALID, "data-dir: %s: no directory can be made there: %s", path,
                    strerror(errno));
    return true;
}

static bool check_own_data_dir(const struct settings *settings, struct error *error)
{
    struct owner who = {settings->cluster_name, settings->shard};
    if (!check_data_dir(settings->data_dir, error))
        return false;
    if (volume_check(settings, error) &&
        (settings_are_managed(settings) || owner_check(settings->data_dir, who, error)))
        return true;
    error->code = ERROR_INVALID;
    return fail_within(error, "data-dir");
}

static void print_summary(const struct launch *launch)
{
    const struct settings *settings = launch->settings;
    if (settings_are_managed(settings))
        printf("The settings are good: a node of a managed cluster");
    else
        printf("The settings are good: shard %u of %u", settings->shard,
               settings->shard_count ? settings->shard_count : 1);
    printf(" on %s, %s, %s tokens, and %s.\n", settings->listen,
           settings->credentials.tls_client_ca[0] ? "with mutual TLS"
           : settings->credentials.tls_cert[0]    ? "with TLS"
                                                  : "without TLS",
           settings_have_tokens(settings) ? "with" : "without",
           settings->data_dir[0]            ? "saving when it stops"
           : settings_are_managed(settings) ? "LOSING ITS VARIABLES if it stops as their last copy"
                                            : "LOSING ITS VARIABLES when it stops");
}

/* Bad settings have a status of their own, so that a service manager does not try them again. */
static int refuse(const struct error *error)
{
    fprintf(stderr, "paramd: %s\n", error->message);
    return error->code == ERROR_INVALID ? EXIT_USAGE : EXIT_FAILURE;
}

static int run(const struct launch *launch)
{
    struct error error;
    if (launch->line->only_checks) {
        if (launch->settings->data_dir[0] && !check_own_data_dir(launch->settings, &error))
            return refuse(&error);
        print_summary(launch);
        return EXIT_SUCCESS;
    }
    log_open(launch->settings->log_format, launch->settings->shard);
    log_set_level(launch->settings->log_level);
    bool is_managed = settings_are_managed(launch->settings);
    if (is_managed)
        log_set_shard(NO_SHARD);
    descriptors_init(is_managed ? LIMIT_SHARDS : launch->settings->shard_count);
    if (launch->memory.is_cut)
        log_warning("ulimit -v or -d lowers the memory-limit: variables get %s, and requests %s",
                    size_text(launch->memory.variable_bytes).text,
                    size_text(launch->memory.request_bytes).text);
    bool ok = volume_check(launch->settings, &error) &&
              (is_managed ? managed_run : daemon_run)(launch, &error);
    if (!ok)
        log_error("%s", error.message);
    log_flush();
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    /* A reload that comes early must wait for the daemon, not end it. */
    sigset_t hangup;
    sigemptyset(&hangup);
    sigaddset(&hangup, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &hangup, NULL);

    /* gRPC's threads run until the exit, since shutting it down can take 10 s. */
    OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL);

    static struct settings settings;
    struct command_line line;
    command_line_read(argc, argv, &line);
    struct launch launch = {&line, &settings};
    struct error error;
    if (!command_line_settings(&line, &settings, &error) || !exposure_check(&settings, &error) ||
        !memory_plan_make(&settings, host_memory_bytes(""), &launch.memory, &error) ||
        !memory_plan_fit(&settings, address_space_prepare(settings.threads), &launch.memory,
                         &error) ||
        !remote_check(&settings, &error) || !etcd_check(&settings.etcd, &error) ||
        !(launch.access = access_open(&settings, &error)))
        return refuse(&error);
    int status = run(&launch);
    access_close(launch.access);
    return status;
}
