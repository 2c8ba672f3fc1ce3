#include "config.h"

#include "server/config/command_line.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "server/config/config_file.h"

enum { FLAG_CONFIG = SETTING_COUNT, FLAG_CHECK, FLAG_HELP, FLAG_VERSION, FLAG_COUNT };
_Static_assert(FLAG_COUNT <= '?', "getopt_long gives '?' for a mistake");

static void print_flag(const char *name, const char *argument, const char *help)
{
    printf("  --%s %-*s %s\n", name, 22 - (int)strlen(name), argument ? argument : "", help);
}

static void print_help(void)
{
    puts("Usage: paramd [FLAG]...\nServes one shard of a parameter server.\n");
    print_flag("config", "FILE", "an INI file with any of the flags below as keys; flags win");
    for (size_t i = 0; i < SETTING_COUNT; i++)
        print_flag(setting_table[i].name, setting_table[i].argument, setting_table[i].help);
    print_flag("check-config", NULL, "check the settings and the files that they name, and exit");
    print_flag("version", NULL, "print the version");
    puts("\nExamples:\n"
         "  paramd\n"
         "  paramd --cluster ps0:7470,ps1:7470 --shard 1 --insecure\n"
         "  paramd --config paramd.conf --shard 0 --check-config");
}

__attribute__((noreturn)) static void exit_for_usage(void)
{
    fputs("paramd: see 'paramd --help'\n", stderr);
    exit(EXIT_USAGE);
}

void command_line_read(int argc, char **argv, struct command_line *out)
{
    struct option flags[FLAG_COUNT + 1] = {
        [FLAG_CONFIG] = {"config", required_argument, NULL, FLAG_CONFIG},
        [FLAG_CHECK] = {"check-config", no_argument, NULL, FLAG_CHECK},
        [FLAG_HELP] = {"help", no_argument, NULL, FLAG_HELP},
        [FLAG_VERSION] = {"version", no_argument, NULL, FLAG_VERSION},
    };
    for (int i = 0; i < SETTING_COUNT; i++)
        flags[i] = (struct option){
            setting_table[i].name,
            setting_table[i].argument ? required_argument : optional_argument, NULL, i};
    *out = (struct command_line){0};
    for (int flag; (flag = getopt_long(argc, argv, "", flags, NULL)) != -1;) {
        if (flag == FLAG_HELP || flag == FLAG_VERSION) {
            flag == FLAG_HELP ? print_help() : (void)puts(PACKAGE_STRING);
            exit(EXIT_SUCCESS);
        }
        if (flag == FLAG_CONFIG)
            out->config = optarg;
        else if (flag == FLAG_CHECK)
            out->only_checks = true;
        else if (flag < SETTING_COUNT)
            out->values[flag] = optarg ? optarg : "true";
        else
            exit_for_usage();
    }
    if (optind < argc) {
        fprintf(stderr, "paramd: unexpected argument '%s'\n", argv[optind]);
        exit_for_usage();
    }
}

bool command_line_settings(const struct command_line *line, struct settings *settings,
                           struct error *error)
{
    settings_init(settings);
    if (line->config && !config_file_read(line->config, settings, error))
        return false;
    for (size_t i = 0; i < SETTING_COUNT; i++)
        if (line->values[i] && !settings_set(settings, i, line->values[i], error))
            return fail_within(error, "--%s", setting_table[i].name);
    return settings_finish(settings, error);
}
