#include "proto/secrets.h"

#include <errno.h>
#include <limits.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/limits.h"
#include "proto/certificate_dates.h"

enum { LEAST_SECURITY_BITS = 112 }; /* as of RSA with 2,048 */

#define BLANKS " \t\r"
#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

/* People give a key or a token in place of its file. No directory begins one of those. */
static bool may_be_a_secret(const char *path)
{
    char directory[PATH_MAX];
    const char *slash = strrchr(path, '/');
    snprintf(directory, sizeof directory, "%.*s", slash ? (int)(slash - path) : 0, path);
    bool is_surely_a_path = path[0] == '/' && strchr(path, '.'); /* which base64 never has */
    return !is_surely_a_path && strlen(path) >= LIMIT_TOKEN_LEAST_BYTES &&
           access(path, F_OK) != 0 && errno != EACCES && access(directory, F_OK) != 0;
}

char *secret_read(const char *path, struct arena *arena, struct error *error)
{
    if (may_be_a_secret(path)) {
        error_set(error, ERROR_INVALID,
                  "there is no such file; give a file's path, not what it holds");
        return NULL;
    }
    FILE *file = fopen(path, "re");
    char *buffer = file ? malloc(LIMIT_SECRET_FILE_BYTES + 1) : NULL;
    size_t size = buffer ? fread(buffer, 1, LIMIT_SECRET_FILE_BYTES + 1, file) : 0;
    char *text = NULL;
    if (!buffer || ferror(file)) {
        error_set(error, ERROR_INVALID, "%s: %s", path, strerror(errno));
    } else if (size > LIMIT_SECRET_FILE_BYTES) {
        error_set(error, ERROR_INVALID, "%s: it has over %d bytes", path, LIMIT_SECRET_FILE_BYTES);
    } else if (memchr(buffer, '\0', size)) {
        error_set(error, ERROR_INVALID, "%s: this is not plain text, in UTF-8", path);
    } else {
        buffer[size] = '\0';
        bool marked = strncmp(buffer, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0;
        if (!(text = arena_string(arena, buffer + (marked ? strlen(BYTE_ORDER_MARK) : 0))))
            (void)fail_no_memory(error);
    }
    free(buffer);
    if (file)
        fclose(file);
    return text;
}

void certificates_free(STACK_OF(X509) * certificates)
{
    sk_X509_pop_free(certificates, X509_free);
}

STACK_OF(X509) * certificates_parse(const char *pem)
{
    STACK_OF(X509) *certificates = sk_X509_new_null();
    BIO *input = BIO_new_mem_buf(pem, -1);
    ERR_clear_error();
    for (X509 *one; certificates && input && (one = PEM_read_bio_X509(input, NULL, NULL, ""));)
        if (!sk_X509_push(certificates, one))
            X509_free(one);
    BIO_free(input);
    bool whole = ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
    ERR_clear_error(); /* or a later handshake on this thread would take it for its own */
    if (whole && sk_X509_num(certificates) > 0)
        return certificates;
    certificates_free(certificates);
    return NULL;
}

static STACK_OF(X509) *
    read_certificates(const char *path, struct arena *arena, char **pem, struct error *error)
{
    if (!(*pem = secret_read(path, arena, error)))
        return NULL;
    STACK_OF(X509) *certificates = certificates_parse(*pem);
    if (!certificates)
        error_set(error, ERROR_INVALID, "%s: it does not hold whole certificates in PEM form",
                  path);
    return certificates;
}

char *authority_read(const char *path, struct arena *arena, struct error *error)
{
    char *pem;
    STACK_OF(X509) *certificates = read_certificates(path, arena, &pem, error);
    certificates_free(certificates);
    return certificates ? pem : NULL;
}

static bool check_key(const X509 *certificate, const char *pem, const char *path,
                      struct error *error)
{
    BIO *input = BIO_new_mem_buf(pem, -1);
    /* Given no passphrase at all, OpenSSL would ask the terminal for one. */
    EVP_PKEY *key = input ? PEM_read_bio_PrivateKey(input, NULL, NULL, "") : NULL;
    const char *problem =
        !key ? "it holds no private key in PEM form, without a passphrase"
        : !X509_check_private_key(certificate, key) ? "it is not the key of the certificate"
        : EVP_PKEY_get_security_bits(key) < LEAST_SECURITY_BITS ? "the key is too short for TLS"
                                                                : NULL;
    EVP_PKEY_free(key);
    BIO_free(input);
    ERR_clear_error();
    return !problem || fail(error, ERROR_INVALID, "%s: %s", path, problem);
}

bool identity_read(const char *certificate_path, const char *key_path, struct arena *arena,
                   struct identity *out, struct error *error)
{
    STACK_OF(X509) *chain = read_certificates(certificate_path, arena, &out->certificate, error);
    if (!chain)
        return fail_within(error, "the certificate");
    const X509 *own = sk_X509_value(chain, 0);
    out->expiry = (double)certificate_expiry(own);
    bool ok = (dates_check(own, own, "the", error) || fail_within(error, "%s", certificate_path)) &&
              ((out->key = secret_read(key_path, arena, error)) || fail_within(error, "the key")) &&
              check_key(own, out->key, key_path, error);
    certificates_free(chain);
    return ok;
}

#define JOBS_PREFIX "jobs="

/* Gives NULL for a line that has none. */
static bool token_on_line(char *line, char **token, char **jobs, struct error *error)
{
    *jobs = NULL;
    line += strspn(line, BLANKS);
    *token = *line && *line != '#' ? line : NULL;
    if (!*token)
        return true;
    if (strncmp(line, JOBS_PREFIX, strlen(JOBS_PREFIX)) == 0)
        return fail(error, ERROR_INVALID, JOBS_PREFIX " belongs after its token, on the same line");
    size_t length = 0;
    while (line[length] > ' ' && line[length] <= '~' && !strchr("\"'", line[length]))
        length++;
    char *rest = line + length + strspn(line + length, BLANKS);
    if (rest > line + length && strncmp(rest, JOBS_PREFIX, strlen(JOBS_PREFIX)) == 0) {
        *jobs = rest + strlen(JOBS_PREFIX);
        char *end = *jobs + strcspn(*jobs, BLANKS "\"'");
        rest = end + strspn(end, BLANKS);
        if (rest > end) /* or what follows is refused below */
            *end = '\0';
    }
    if (*rest && *rest != '#')
        return fail(error, ERROR_INVALID,
                    "a line has one token, of ASCII without spaces or quotes, and may go on "
                    "with " JOBS_PREFIX "JOB,JOB");
    line[length] = '\0';
    return (length >= LIMIT_TOKEN_LEAST_BYTES && length <= LIMIT_TOKEN_BYTES) ||
           fail(error, ERROR_INVALID, "a token has %d to %d characters; try `openssl rand -hex 32`",
                LIMIT_TOKEN_LEAST_BYTES, LIMIT_TOKEN_BYTES);
}

bool tokens_read(const char *path, struct arena *arena, struct token_list *out, struct error *error)
{
    char *text = secret_read(path, arena, error);
    if (!text)
        return false;
    *out = (struct token_list){arena_array(arena, LIMIT_TOKENS, sizeof *out->tokens)};
    if (!out->tokens || !(out->scopes = arena_zeros(arena, LIMIT_TOKENS, sizeof *out->scopes)))
        return fail_no_memory(error);
    for (size_t line = 1; text; line++) {
        char *token, *jobs;
        if (!token_on_line(strsep(&text, "\n"), &token, &jobs, error))
            return fail_within(error, "%s:%zu", path, line);
        if (token && out->count == LIMIT_TOKENS)
            return fail(error, ERROR_INVALID, "%s: it has over %d tokens", path, LIMIT_TOKENS);
        if (jobs && !(out->scopes[out->count] = arena_array(arena, 1, sizeof **out->scopes)))
            return fail_no_memory(error);
        if (jobs && !job_scope_read(jobs, out->scopes[out->count], error))
            return fail_within(error, "%s:%zu", path, line);
        if (token)
            out->tokens[out->count++] = token;
    }
    return out->count || fail(error, ERROR_INVALID, "%s: it holds no token", path);
}
