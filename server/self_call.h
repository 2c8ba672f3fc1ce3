/* A daemon calls its own cluster as any client does, for timed saves and for moves. */
#ifndef SERVER_SELF_CALL_H
#define SERVER_SELF_CALL_H

#include <paramd.h>

#include "server/config/settings.h"

/* With the daemon's own certificate, and its admin token. */
static inline enum paramd_code self_connect(const char *address,
                                            const struct credential_files *credentials,
                                            struct paramd_connect_options options,
                                            paramd_client **client, struct paramd_error *error)
{
    options.transport = "tcp"; /* its calls carry no rows, and so need no rings */
    options.ca_file = credentials->tls_ca;
    options.cert_file = credentials->tls_cert;
    options.key_file = credentials->tls_key;
    options.token_file = credentials->tokens[ROLE_ADMIN];
    return paramd_connect(address, &options, client, error);
}

#endif
