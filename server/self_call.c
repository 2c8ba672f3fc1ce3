#include "server/self_call.h"

void self_set_credentials(struct self_caller *self, const struct credential_files *credentials)
{
    pthread_mutex_lock(&self->mutex);
    self->credentials = *credentials;
    pthread_mutex_unlock(&self->mutex);
}

enum paramd_code self_connect(struct self_caller *self, struct paramd_connect_options options,
                              paramd_client **client, struct paramd_error *error)
{
    pthread_mutex_lock(&self->mutex);
    struct credential_files credentials = self->credentials;
    pthread_mutex_unlock(&self->mutex);
    options.transport = "tcp"; /* its calls carry no rows, and so need no rings */
    options.ca_file = credentials.tls_ca;
    options.cert_file = credentials.tls_cert;
    options.key_file = credentials.tls_key;
    options.token_file = credentials.tokens[ROLE_ADMIN];
    return paramd_connect(self->address, &options, client, error);
}
