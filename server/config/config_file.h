#ifndef SERVER_CONFIG_CONFIG_FILE_H
#define SERVER_CONFIG_CONFIG_FILE_H

#include "server/config/settings.h"

/* Reads an INI file over `settings`. An error begins with the file and line. */
bool config_file_read(const char *path, struct settings *settings, struct error *error);

#endif
