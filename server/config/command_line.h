/* The daemon's flags, and the settings that they and the config file give together. */
#ifndef SERVER_CONFIG_COMMAND_LINE_H
#define SERVER_CONFIG_COMMAND_LINE_H

#include "server/config/settings.h"

enum { EXIT_USAGE = 2 };

struct command_line {
    const char *config;
    bool only_checks;
    const char *values[SETTING_COUNT]; /* each flag's last, or NULL */
};

/* Exits for --help, --version and an argument that is not known. */
void command_line_read(int argc, char **argv, struct command_line *out);

/* Reads the config file afresh. */
bool command_line_settings(const struct command_line *line, struct settings *settings,
                           struct error *error);

#endif
