/* The settings of a managed cluster: rows of the table in settings.c, and their checks. */
#ifndef SERVER_CONFIG_MANAGED_H
#define SERVER_CONFIG_MANAGED_H

#include "server/config/setting_fields.h"

typedef bool setting_parser(struct settings *settings, const char *text, struct error *error);

setting_parser parse_etcd, parse_advertise, parse_zone, parse_shards, parse_standbys;
setting_parser parse_etcd_ca, parse_etcd_cert, parse_etcd_key, parse_etcd_user,
    parse_etcd_password_file;

/* Part of settings_finish, once `listen` is known. */
bool managed_finish(struct settings *settings, struct error *error);

#endif
