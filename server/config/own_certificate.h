#ifndef SERVER_CONFIG_OWN_CERTIFICATE_H
#define SERVER_CONFIG_OWN_CERTIFICATE_H

#include "proto/secrets.h"
#include "server/config/settings.h"

/*
 * Refuses a certificate that clients or the other shards would: by its names, its signer or its
 * uses. All three are PEM, and either authority may be NULL.
 */
bool own_certificate_check(const struct settings *settings, const char *certificate, const char *ca,
                           const char *client_ca, struct error *error);

#endif
