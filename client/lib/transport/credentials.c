#include "client/lib/transport/credentials.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "proto/certificate_dates.h"
#include "proto/secrets.h"

static const char *const variables[CREDENTIAL_COUNT] = {"PARAMD_CA_FILE", "PARAMD_CERT_FILE",
                                                        "PARAMD_KEY_FILE", "PARAMD_TOKEN_FILE"};

static bool copy_all(const char *const *from, const char **to, struct arena *arena,
                     struct error *error)
{
    for (size_t i = 0; i < CREDENTIAL_COUNT; i++)
        if (from[i] && from[i][0] && !(to[i] = arena_string(arena, from[i])))
            return fail_no_memory(error);
    return true;
}

static bool read_token(struct credentials *credentials, struct error *error)
{
    struct token_list list;
    if (!tokens_read(credentials->paths[CREDENTIAL_TOKEN], &credentials->arena, &list, error))
        return fail_within(error, "the token file");
    char *header =
        arena_array(&credentials->arena, sizeof BEARER_PREFIX + strlen(list.tokens[0]), 1);
    if (!header)
        return fail_no_memory(error);
    stpcpy(stpcpy(header, BEARER_PREFIX), list.tokens[0]);
    credentials->texts[CREDENTIAL_TOKEN] = header;
    return true;
}

static bool read_files(const char *const *given, struct credentials *out, struct error *error)
{
    *out = (struct credentials){0};
    const char **paths = out->paths;
    if (!copy_all(given, paths, &out->arena, error))
        return false;
    if (!paths[CREDENTIAL_CERTIFICATE] != !paths[CREDENTIAL_KEY] ||
        (paths[CREDENTIAL_KEY] && !paths[CREDENTIAL_CA]))
        return fail(error, ERROR_INVALID, "mutual TLS takes a CA file, a certificate and its key");
    struct identity identity = {0};
    if (paths[CREDENTIAL_KEY] &&
        !identity_read(paths[CREDENTIAL_CERTIFICATE], paths[CREDENTIAL_KEY], &out->arena, &identity,
                       error))
        return false;
    out->texts[CREDENTIAL_CERTIFICATE] = identity.certificate;
    out->texts[CREDENTIAL_KEY] = identity.key;
    return (!paths[CREDENTIAL_CA] || (out->texts[CREDENTIAL_CA] = authority_read(
                                          paths[CREDENTIAL_CA], &out->arena, error))) &&
           (!paths[CREDENTIAL_TOKEN] || read_token(out, error));
}

bool credentials_read(const struct paramd_connect_options *options, struct credentials *out,
                      struct error *error)
{
    const char *paths[CREDENTIAL_COUNT] = {options->ca_file, options->cert_file, options->key_file,
                                           options->token_file};
    for (size_t i = 0; i < CREDENTIAL_COUNT; i++)
        if (!paths[i])
            paths[i] = secure_getenv(variables[i]);
    return read_files(paths, out, error);
}

bool credentials_copy(const struct credentials *from, struct credentials *out, struct error *error)
{
    *out = (struct credentials){0};
    return copy_all(from->paths, out->paths, &out->arena, error) &&
           copy_all(from->texts, out->texts, &out->arena, error);
}

void credentials_free(struct credentials *credentials)
{
    arena_free(&credentials->arena);
}

bool credentials_check_dates(const struct credentials *credentials, struct error *error)
{
    const char *pem = credentials->texts[CREDENTIAL_CERTIFICATE];
    STACK_OF(X509) *chain = pem ? certificates_parse(pem) : NULL;
    bool ok = true;
    for (int i = 0; ok && i < sk_X509_num(chain); i++)
        ok = dates_check(sk_X509_value(chain, i), sk_X509_value(chain, 0), "this client's", error);
    certificates_free(chain);
    return ok;
}

void credentials_refresh(struct credentials *credentials)
{
    /* A pipe has nothing more to give, and might never say so. */
    for (size_t i = 0; i < CREDENTIAL_COUNT; i++) {
        struct stat status;
        const char *path = credentials->paths[i];
        if (path && (stat(path, &status) != 0 || !S_ISREG(status.st_mode)))
            return;
    }
    struct credentials fresh;
    bool differ = false;
    if (read_files(credentials->paths, &fresh, &(struct error){0}))
        for (size_t i = 0; i < CREDENTIAL_COUNT; i++)
            differ |= fresh.texts[i] && strcmp(fresh.texts[i], credentials->texts[i]) != 0;
    fresh.version = credentials->version + 1;
    credentials_free(differ ? credentials : &fresh);
    if (differ)
        *credentials = fresh;
}
