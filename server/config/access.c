#include "server/config/access.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "server/config/own_certificate.h"

/* Digests have one length, so comparing them tells nothing of a token's. */
struct known_token {
    uint8_t digest[SHA256_DIGEST_LENGTH];
    enum role role;
    const struct job_scope *scope; /* or NULL */
};

struct access {
    _Atomic uint64_t version;
    pthread_mutex_t mutex;
    struct auth_config *auth;
    uint64_t files_stamp; /* from before the files were last read */
};

const char *const role_names[ROLE_COUNT] = {"none", "reader", "worker", "admin"};

static enum role role_of(const struct auth_config *auth, const uint8_t *digest)
{
    unsigned role = ROLE_NONE;
    for (size_t i = 0; i < auth->token_count; i++) {
        unsigned matches = CRYPTO_memcmp(auth->tokens[i].digest, digest, SHA256_DIGEST_LENGTH) == 0;
        role |= -matches & auth->tokens[i].role;
    }
    return (enum role)role;
}

/* Only for a token that is known, so that its time tells a stranger nothing. */
static const struct job_scope *scope_of(const struct auth_config *auth, const uint8_t *digest)
{
    for (size_t i = 0; i < auth->token_count; i++)
        if (CRYPTO_memcmp(auth->tokens[i].digest, digest, SHA256_DIGEST_LENGTH) == 0)
            return auth->tokens[i].scope;
    return NULL;
}

static bool add_tokens(struct auth_config *auth, enum role role, const char *path,
                       struct error *error)
{
    struct token_list list;
    if (!tokens_read(path, &auth->arena, &list, error))
        return false;
    for (size_t i = 0; i < list.count; i++) {
        struct known_token token = {.role = role, list.scopes[i]};
        SHA256((const uint8_t *)list.tokens[i], strlen(list.tokens[i]), token.digest);
        enum role other = role_of(auth, token.digest);
        if (other && other != role)
            return fail(error, ERROR_INVALID, "%s: one of its tokens is also a %s's", path,
                        role_names[other]);
        if (other && (token.scope || scope_of(auth, token.digest)))
            return fail(error, ERROR_INVALID, "%s: a token that is limited to jobs is there twice",
                        path);
        auth->tokens[auth->token_count++] = token;
        if (role == ROLE_ADMIN && !token.scope && !auth->node_token)
            auth->node_token = list.tokens[i];
    }
    return true;
}

static bool read_tokens(struct auth_config *auth, const struct settings *settings,
                        struct error *error)
{
    auth->tokens =
        arena_array(&auth->arena, (size_t)ROLE_COUNT * LIMIT_TOKENS, sizeof *auth->tokens);
    if (!auth->tokens)
        return fail_no_memory(error);
    for (enum role role = ROLE_READER; role < ROLE_COUNT; role++)
        if (settings->credentials.tokens[role][0] &&
            !add_tokens(auth, role, settings->credentials.tokens[role], error))
            return fail_within(error, "%s-token-file", role_names[role]);
    return !settings_are_managed(settings) || !auth->token_count || auth->node_token ||
           fail(error, ERROR_INVALID,
                "admin-token-file: nodes need a token that is not limited to jobs");
}

static bool read_authority(struct auth_config *auth, const char *path, const char *setting,
                           char **pem, struct error *error)
{
    return !path[0] || (*pem = authority_read(path, &auth->arena, error)) ||
           fail_within(error, "%s", setting);
}

static bool read_tls(struct auth_config *auth, const struct settings *settings, struct error *error)
{
    if (!settings->credentials.tls_cert[0])
        return true;
    struct identity identity;
    if (!identity_read(settings->credentials.tls_cert, settings->credentials.tls_key, &auth->arena,
                       &identity, error))
        return false;
    auth->certificate = identity.certificate;
    auth->key = identity.key;
    auth->certificate_expiry = identity.expiry;
    return read_authority(auth, settings->credentials.tls_ca, "tls-ca", &auth->ca, error) &&
           read_authority(auth, settings->credentials.tls_client_ca, "tls-client-ca",
                          &auth->client_ca, error) &&
           (own_certificate_check(settings, auth->certificate, auth->ca, auth->client_ca, error) ||
            fail_within(error, "%s", settings->credentials.tls_cert));
}

static struct auth_config *auth_config_read(const struct settings *settings, uint64_t version,
                                            struct error *error)
{
    struct auth_config *auth = calloc(1, sizeof *auth);
    if (!auth) {
        (void)fail_no_memory(error);
        return NULL;
    }
    auth->version = version;
    auth->references = 1;
    if (read_tls(auth, settings, error) && read_tokens(auth, settings, error))
        return auth;
    auth_config_release(auth);
    return NULL;
}

void auth_config_release(struct auth_config *auth)
{
    if (--auth->references)
        return;
    arena_free(&auth->arena);
    free(auth);
}

static uint64_t stamp_files(const struct credential_files *files)
{
    const char *paths[] = {files->tls_cert,
                           files->tls_key,
                           files->tls_ca,
                           files->tls_client_ca,
                           files->tokens[ROLE_READER],
                           files->tokens[ROLE_WORKER],
                           files->tokens[ROLE_ADMIN]};
    uint64_t stamp = 0;
    for (size_t i = 0; i < sizeof paths / sizeof *paths; i++) {
        struct stat status = {0};
        (void)stat(paths[i], &status); /* going missing is a change too */
        int64_t marks[] = {(int64_t)status.st_ino, status.st_size, status.st_ctim.tv_sec,
                           status.st_ctim.tv_nsec};
        stamp = XXH3_64bits_withSeed(marks, sizeof marks, stamp);
    }
    return stamp;
}

bool access_files_changed(struct access *access, const struct settings *settings)
{
    uint64_t before = access->files_stamp;
    return (access->files_stamp = stamp_files(&settings->credentials)) != before;
}

struct access *access_open(const struct settings *settings, struct error *error)
{
    struct access *access = malloc(sizeof *access);
    if (!access) {
        (void)fail_no_memory(error);
        return NULL;
    }
    *access = (struct access){1, PTHREAD_MUTEX_INITIALIZER,
                              .files_stamp = stamp_files(&settings->credentials)};
    if ((access->auth = auth_config_read(settings, 1, error)))
        return access;
    free(access);
    return NULL;
}

void access_close(struct access *access)
{
    auth_config_release(access->auth);
    free(access);
}

bool access_reload(struct access *access, const struct settings *settings, struct error *error)
{
    struct auth_config *fresh = auth_config_read(settings, access->version + 1, error);
    if (!fresh)
        return false;
    pthread_mutex_lock(&access->mutex);
    struct auth_config *old = access->auth;
    access->auth = fresh;
    access->version = fresh->version;
    pthread_mutex_unlock(&access->mutex);
    auth_config_release(old);
    return true;
}

struct auth_config *access_hold(struct access *access)
{
    pthread_mutex_lock(&access->mutex);
    struct auth_config *auth = access->auth;
    auth->references++;
    pthread_mutex_unlock(&access->mutex);
    return auth;
}

/* With the tokens that nodes may have, until one gives `wanted`, or with NULL the first of them. */
static uint64_t find_proof(struct access *access, const char *text, const uint64_t *wanted)
{
    struct auth_config *auth = access_hold(access);
    uint64_t proof = wanted && !auth->token_count ? *wanted : 0;
    for (const struct known_token *token = auth->tokens; token < auth->tokens + auth->token_count;
         token++) {
        if (token->role != ROLE_ADMIN || token->scope)
            continue;
        uint8_t mac[SHA256_DIGEST_LENGTH] = {0};
        HMAC(EVP_sha256(), token->digest, sizeof token->digest, (const uint8_t *)text, strlen(text),
             mac, NULL);
        memcpy(&proof, mac, sizeof proof);
        if (!wanted || proof == *wanted)
            break;
    }
    auth_config_release(auth);
    return proof;
}

uint64_t access_prove(struct access *access, const char *text)
{
    return find_proof(access, text, NULL);
}

bool access_verify(struct access *access, const char *text, uint64_t proof)
{
    return find_proof(access, text, &proof) == proof;
}

struct caller caller_from_header(const char *value, size_t length)
{
    size_t prefix = strlen(BEARER_PREFIX);
    struct caller caller = {value && length > prefix &&
                            strncasecmp(value, BEARER_PREFIX, prefix) == 0};
    if (caller.has_token)
        SHA256((const uint8_t *)value + prefix, length - prefix, caller.digest);
    return caller;
}

bool access_identify(struct access *access, struct caller *caller, struct error *error)
{
    if (caller->version != access->version) {
        struct auth_config *auth = access_hold(access);
        caller->version = auth->version;
        caller->role = !auth->token_count  ? ROLE_ADMIN
                       : caller->has_token ? role_of(auth, caller->digest)
                                           : ROLE_NONE;
        const struct job_scope *scope = caller->role ? scope_of(auth, caller->digest) : NULL;
        caller->scope = scope ? *scope : (struct job_scope){0};
        auth_config_release(auth);
    }
    return caller->role ||
           fail(error, ERROR_UNAUTHENTICATED, "%s",
                caller->has_token ? "this shard does not know the token"
                                  : "this shard takes a token, and the call has none");
}
