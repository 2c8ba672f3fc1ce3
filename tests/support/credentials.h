/* Certificates and tokens for a test, from make_credentials.sh. A failure aborts. */
#ifndef SUPPORT_CREDENTIALS_H
#define SUPPORT_CREDENTIALS_H

#include <limits.h>
#include <paramd.h>

typedef char test_path[PATH_MAX];

struct test_credentials {
    test_path ca, shard_cert, shard_key, client_cert, client_key;
    test_path reader_token, worker_token, admin_token;
};

/* In `dir`, over any that are there. They are for the host of any address from free_address. */
void credentials_make(struct test_credentials *made, const char *dir);

/* Flags for a daemon, without mutual TLS. */
#define TLS_FLAGS(made) \
    "--tls-cert", (made)->shard_cert, "--tls-key", (made)->shard_key, "--tls-ca", (made)->ca
#define TOKEN_FLAGS(made)                                                                     \
    "--reader-token-file", (made)->reader_token, "--worker-token-file", (made)->worker_token, \
        "--admin-token-file", (made)->admin_token

/* With the client's certificate. */
struct paramd_connect_options credentials_options(const struct test_credentials *made,
                                                  const char *token_file);

#endif
