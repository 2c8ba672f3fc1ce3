/*
 * The endpoint's side of TLS. libmicrohttpd keeps one certificate and authority for life, so each
 * connection is given those of the latest reload instead. For one thread at a time.
 */
#ifndef METRICS_TLS_H
#define METRICS_TLS_H

#include <gnutls/gnutls.h>

#include "server/config/access.h"

/* What one auth config comes to in GnuTLS. */
struct tls_keys;

/* Replaces *keys, which may be NULL, if the auth config is another. A failure leaves it NULL. */
bool tls_keys_refresh(struct tls_keys **keys, const struct auth_config *auth, struct error *error);

/* Before its handshake. Gives a reference for the session to keep, or NULL if it failed. */
struct tls_keys *tls_keys_apply(struct tls_keys *keys, gnutls_session_t session);

/* NULL is fine. */
void tls_keys_release(struct tls_keys *keys);

#endif
