#include "server/config/access.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "server/config/own_certificate.h"

/* Digests have one length, so comparing them tells nothing of a token's. */
struct known_token {
    uint8_t digest[SHA256_DIGEST_LENGTH];
    enum role role;
};

struct access {
    _Atomic uint64_t version;
    pthread_mutex_t mutex;
    struct policy *policy;
};

const char *const role_names[ROLE_COUNT] = {"none", "reader", "worker", "admin"};

static enum role role_of(const struct policy *policy, const uint8_t *digest)
{
    unsigned role = ROLE_NONE;
    for (size_t i = 0; i < policy->token_count; i++) {
        unsigned matches =
            CRYPTO_memcmp(policy->tokens[i].digest, digest, SHA256_DIGEST_LENGTH) == 0;
        role |= -matches & policy->tokens[i].role;
    }
    return (enum role)role;
}

static bool add_tokens(struct policy *policy, enum role role, const char *path, struct error *error)
{
    struct token_list list;
    if (!tokens_read(path, &policy->arena, &list, error))
        return false;
    for (size_t i = 0; i < list.count; i++) {
        struct known_token token = {.role = role};
        SHA256((const uint8_t *)list.tokens[i], strlen(list.tokens[i]), token.digest);
        enum role other = role_of(policy, token.digest);
        if (other && other != role)
            return fail(error, ERROR_INVALID, "%s: one of its tokens is also a %s's", path,
                        role_names[other]);
        policy->tokens[policy->token_count++] = token;
    }
    return true;
}

static bool read_tokens(struct policy *policy, const struct settings *settings, struct error *error)
{
    policy->tokens =
        arena_array(&policy->arena, (size_t)ROLE_COUNT * LIMIT_TOKENS, sizeof *policy->tokens);
    if (!policy->tokens)
        return fail_no_memory(error);
    for (enum role role = ROLE_READER; role < ROLE_COUNT; role++)
        if (settings->guard.tokens[role][0] &&
            !add_tokens(policy, role, settings->guard.tokens[role], error))
            return fail_within(error, "%s-token-file", role_names[role]);
    return true;
}

static bool read_authority(struct policy *policy, const char *path, const char *setting, char **pem,
                           struct error *error)
{
    return !path[0] || (*pem = authority_read(path, &policy->arena, error)) ||
           fail_within(error, "%s", setting);
}

static bool read_tls(struct policy *policy, const struct settings *settings, struct error *error)
{
    if (!settings->guard.tls_cert[0])
        return true;
    struct identity identity;
    if (!identity_read(settings->guard.tls_cert, settings->guard.tls_key, &policy->arena, &identity,
                       error))
        return false;
    policy->certificate = identity.certificate;
    policy->key = identity.key;
    policy->certificate_expiry = identity.expiry;
    char *ca = NULL;
    return read_authority(policy, settings->guard.tls_ca, "tls-ca", &ca, error) &&
           read_authority(policy, settings->guard.tls_client_ca, "tls-client-ca",
                          &policy->client_ca, error) &&
           (own_certificate_check(settings, policy->certificate, ca, policy->client_ca, error) ||
            fail_within(error, "%s", settings->guard.tls_cert));
}

static struct policy *policy_read(const struct settings *settings, uint64_t version,
                                  struct error *error)
{
    struct policy *policy = calloc(1, sizeof *policy);
    if (!policy) {
        (void)fail_no_memory(error);
        return NULL;
    }
    policy->version = version;
    policy->references = 1;
    if (read_tls(policy, settings, error) && read_tokens(policy, settings, error))
        return policy;
    policy_release(policy);
    return NULL;
}

void policy_release(struct policy *policy)
{
    if (--policy->references)
        return;
    arena_free(&policy->arena);
    free(policy);
}

struct access *access_open(const struct settings *settings, struct error *error)
{
    struct access *access = malloc(sizeof *access);
    if (!access) {
        (void)fail_no_memory(error);
        return NULL;
    }
    *access = (struct access){1, PTHREAD_MUTEX_INITIALIZER, policy_read(settings, 1, error)};
    if (access->policy)
        return access;
    free(access);
    return NULL;
}

void access_close(struct access *access)
{
    policy_release(access->policy);
    free(access);
}

bool access_reload(struct access *access, const struct settings *settings, struct error *error)
{
    struct policy *fresh = policy_read(settings, access->version + 1, error);
    if (!fresh)
        return false;
    pthread_mutex_lock(&access->mutex);
    struct policy *old = access->policy;
    access->policy = fresh;
    access->version = fresh->version;
    pthread_mutex_unlock(&access->mutex);
    policy_release(old);
    return true;
}

struct policy *access_hold(struct access *access)
{
    pthread_mutex_lock(&access->mutex);
    struct policy *policy = access->policy;
    policy->references++;
    pthread_mutex_unlock(&access->mutex);
    return policy;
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
        struct policy *policy = access_hold(access);
        caller->version = policy->version;
        caller->role = !policy->token_count ? ROLE_ADMIN
                       : caller->has_token  ? role_of(policy, caller->digest)
                                            : ROLE_NONE;
        policy_release(policy);
    }
    return caller->role ||
           fail(error, ERROR_UNAUTHENTICATED, "%s",
                caller->has_token ? "this shard does not know the token"
                                  : "this shard takes a token, and the call has none");
}
