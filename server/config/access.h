/*
 * Who may use this shard: its certificate, the authority for its clients' certificates, and the
 * tokens of each role. A reload replaces all of it or none. Any thread may call any function.
 */
#ifndef SERVER_CONFIG_ACCESS_H
#define SERVER_CONFIG_ACCESS_H

#include <stdatomic.h>

#include "common/job.h"
#include "proto/operations.h"
#include "server/config/settings.h"

/* One reading of the files, which never changes. */
struct auth_config {
    uint64_t version;          /* from 1, rising with each reload */
    char *certificate, *key;   /* PEM, or NULL without TLS */
    char *client_ca;           /* PEM, or NULL without mutual TLS */
    char *ca;                  /* PEM, or NULL */
    const char *node_token;    /* the first admin's that is for the whole cluster, or NULL */
    double certificate_expiry; /* seconds since 1970 */
    struct known_token *tokens;
    size_t token_count;
    struct arena arena;
    atomic_uint references;
};

struct access;

extern const char *const role_names[ROLE_COUNT];

struct access *access_open(const struct settings *settings, struct error *error);
void access_close(struct access *access);

/* The settings must ask for the same kind of TLS. A failure changes nothing. */
bool access_reload(struct access *access, const struct settings *settings, struct error *error);

/* Since it was opened, or since the last call. For the thread that reloads. */
bool access_files_changed(struct access *access, const struct settings *settings);

struct auth_config *access_hold(struct access *access);
void auth_config_release(struct auth_config *auth);

/*
 * A node signs its record in etcd with its token, so that others send their state and their own
 * tokens only to one that is an admin already. Without tokens, a proof is 0 and always holds.
 */
uint64_t access_prove(struct access *access, const char *text);
bool access_verify(struct access *access, const char *text, uint64_t proof);

/* What a caller has shown, and what that was worth when it was last checked. */
struct caller {
    bool has_token;
    uint8_t digest[32];
    uint64_t version;
    enum role role;
    struct job_scope scope; /* with no names, it is for the whole cluster */
};

/* From the value of an `authorization` header, which may be NULL. */
struct caller caller_from_header(const char *value, size_t length);

/* By today's tokens. With none set, everyone is an admin. Fails for a token missing or unknown. */
bool access_identify(struct access *access, struct caller *caller, struct error *error);

#endif
