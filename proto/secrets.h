/*
 * Certificates, keys and tokens, from their files. Each is checked here, since gRPC would only
 * fail its handshakes. No error quotes what a file holds. Results are in the arena.
 */
#ifndef PROTO_SECRETS_H
#define PROTO_SECRETS_H

#include <openssl/x509.h>

#include "common/arena.h"
#include "common/error.h"
#include "common/job.h"

#define AUTHORIZATION_KEY "authorization"
#define BEARER_PREFIX "Bearer "

/* The whole file, as text. NULL on failure. */
char *secret_read(const char *path, struct arena *arena, struct error *error);

/* PEM. NULL on failure. */
char *authority_read(const char *path, struct arena *arena, struct error *error);

/* PEM: a certificate that is valid now, then any intermediate ones, and its key. */
struct identity {
    char *certificate, *key;
    double expiry; /* seconds since 1970 */
};

bool identity_read(const char *certificate_path, const char *key_path, struct arena *arena,
                   struct identity *out, struct error *error);

/* Of PEM that one of those has read. NULL if memory has run out. Free it with certificates_free. */
STACK_OF(X509) * certificates_parse(const char *pem);
void certificates_free(STACK_OF(X509) * certificates);

struct token_list {
    char **tokens;
    size_t count;              /* at least 1 */
    struct job_scope **scopes; /* of each; NULL if it is for the whole cluster */
};

bool tokens_read(const char *path, struct arena *arena, struct token_list *out,
                 struct error *error);

#endif
