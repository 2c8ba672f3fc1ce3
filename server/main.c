/* paramd: reads its settings, and runs one shard. */
#include "config.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "server/config_file.h"
#include "server/daemon.h"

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

int main(int argc, char **argv)
{
    static struct settings settings;
    struct error error;
    bool understood = read_settings(argc, argv, &settings, &error);
    if (understood && daemon_run(&settings, &error))
        return EXIT_SUCCESS;
    fprintf(stderr, "paramd: %s\n", error.message);
    return understood ? EXIT_FAILURE : EXIT_USAGE;
}
