/* paramd: reads its settings, serves one shard, and stops on SIGTERM or SIGINT. */
#include "config.h"

#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/clock.h"
#include "server/config_file.h"
#include "server/log.h"
#include "server/rpc/server.h"

enum { EXIT_USAGE = 2 };
enum { FLAG_CONFIG = SETTING_COUNT, FLAG_HELP, FLAG_VERSION, FLAG_COUNT };

static void print_flag(const char *name, const char *argument, const char *help)
{
    printf("  --%s %-*s %s\n", name, 22 - (int)strlen(name), argument, help);
}

static void print_help(void)
{
    puts("Usage: paramd [FLAG]...\nServes one shard of a parameter server.\n");
    print_flag("config", "FILE", "an INI file with any of the flags below as keys; flags win");
    for (size_t i = 0; i < SETTING_COUNT; i++)
        print_flag(setting_table[i].name, setting_table[i].argument, setting_table[i].help);
    print_flag("version", "", "print the version");
    puts("\nExamples:\n"
         "  paramd\n"
         "  paramd --cluster ps0:7470,ps1:7470 --shard 1\n"
         "  paramd --config paramd.conf --shard 0");
}

/* Collects each flag's last value. Exits for --help, --version and a flag that is not known. */
static void read_flags(int argc, char **argv, const char **values)
{
    struct option flags[FLAG_COUNT + 1] = {
        [FLAG_CONFIG] = {"config", required_argument, NULL, FLAG_CONFIG},
        [FLAG_HELP] = {"help", no_argument, NULL, FLAG_HELP},
        [FLAG_VERSION] = {"version", no_argument, NULL, FLAG_VERSION},
    };
    for (int i = 0; i < SETTING_COUNT; i++)
        flags[i] = (struct option){setting_table[i].name, required_argument, NULL, i};

    for (int flag; (flag = getopt_long(argc, argv, "", flags, NULL)) != -1;) {
        if (flag == FLAG_HELP || flag == FLAG_VERSION) {
            flag == FLAG_HELP ? print_help() : (void)puts(PACKAGE_STRING);
            exit(EXIT_SUCCESS);
        }
        if (flag > FLAG_CONFIG) {
            fputs("paramd: see 'paramd --help'\n", stderr);
            exit(EXIT_USAGE);
        }
        values[flag] = optarg;
    }
}

static bool read_settings(int argc, char **argv, struct settings *settings, struct error *error)
{
    const char *values[FLAG_COUNT] = {0};
    read_flags(argc, argv, values);
    if (optind < argc)
        return fail(error, ERROR_INVALID, "unexpected argument '%s'; see 'paramd --help'",
                    argv[optind]);
    settings_init(settings);
    if (values[FLAG_CONFIG] && !config_file_read(values[FLAG_CONFIG], settings, error))
        return false;
    for (size_t i = 0; i < SETTING_COUNT; i++)
        if (values[i] && !setting_table[i].parse(settings, values[i], error))
            return fail_within(error, "--%s", setting_table[i].name);
    return settings_finish(settings, error);
}

/* Going on would serve weights that may be wrong. Clients learn of the loss when it is back. */
static void on_device_fault(const char *message)
{
    log_error("%s; exiting, since this shard's variables are lost", message);
    _exit(EXIT_FAILURE);
}

static struct device *open_device(const struct settings *settings, struct error *error)
{
    if (settings->gpu == NO_GPU)
        return cpu_device_open(settings->instruction_set, settings->threads, error);
    struct device *device =
        cuda_device_open(settings->gpu, settings->threads, on_device_fault, error);
    if (!device)
        error_prefix(error, "cannot use cuda:%d", settings->gpu);
    return device;
}

static bool serve(const struct settings *settings, struct device *device,
                  const sigset_t *stop_signals, struct error *error)
{
    struct store_config config = {
        .shard = settings->shard,
        .device = device,
        .memory_limit_bytes = settings->memory_limit_bytes,
        .client_limit = LIMIT_CLIENTS,
        .clock = clock_now,
    };
    cluster_map_init(&config.map, settings->shard_count ? settings->shard_count : 1);
    struct store *store = store_new(&config);
    if (!store)
        return fail_no_memory(error);
    struct server *server = server_start(settings, &config.map, store, error);
    if (!server) {
        store_free(store);
        return false;
    }
    log_info("%s: shard %u of %u in cluster '%s', %s kernels, %u threads, listening on %s",
             PACKAGE_STRING, settings->shard, config.map.shard_count, settings->cluster_name,
             device->name, settings->threads, server_address(server));

    int received;
    sigwait(stop_signals, &received);
    log_info("stopping on %s", received == SIGTERM ? "SIGTERM" : "SIGINT");
    if (!server_stop(server)) {
        log_warning("exiting with calls unfinished");
        _exit(EXIT_SUCCESS);
    }
    store_free(store);
    return true;
}

static bool run(const struct settings *settings, struct error *error)
{
    /* Blocked before any thread starts, so that only sigwait sees them. */
    sigset_t stop_signals;
    sigemptyset(&stop_signals);
    sigaddset(&stop_signals, SIGTERM);
    sigaddset(&stop_signals, SIGINT);
    pthread_sigmask(SIG_BLOCK, &stop_signals, NULL);
    signal(SIGPIPE, SIG_IGN);

    struct device *device = open_device(settings, error);
    if (!device)
        return false;
    bool ok = serve(settings, device, &stop_signals, error);
    device->close(device);
    return ok;
}

int main(int argc, char **argv)
{
    static struct settings settings;
    struct error error;
    bool understood = read_settings(argc, argv, &settings, &error);
    if (understood && run(&settings, &error))
        return EXIT_SUCCESS;
    fprintf(stderr, "paramd: %s\n", error.message);
    return understood ? EXIT_FAILURE : EXIT_USAGE;
}
