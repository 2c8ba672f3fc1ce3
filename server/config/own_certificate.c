#include "server/config/own_certificate.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>

static bool check_names(X509 *certificate, const char *reached_at, struct error *error)
{
    struct address address;
    return address_parse(reached_at, true, &address, error) &&
           (X509_check_ip_asc(certificate, address.host, 0) == 1 ||
            X509_check_host(certificate, address.host, 0, 0, NULL) == 1 ||
            fail(error, ERROR_INVALID,
                 "the certificate is not for %s, where this shard is reached; see the cluster "
                 "setting, or advertise",
                 address.host));
}

static bool check_signer(STACK_OF(X509) * chain, const char *authority, int purpose,
                         struct error *error)
{
    STACK_OF(X509) *trusted = certificates_parse(authority);
    X509_STORE_CTX *context = X509_STORE_CTX_new();
    bool ok =
        (trusted && context && X509_STORE_CTX_init(context, NULL, sk_X509_value(chain, 0), chain) &&
         X509_STORE_CTX_set_purpose(context, purpose)) ||
        fail_no_memory(error);
    if (ok) {
        X509_STORE_CTX_set0_trusted_stack(context, trusted);
        ok = X509_verify_cert(context) == 1 ||
             fail(error, ERROR_INVALID, "%s",
                  X509_verify_cert_error_string(X509_STORE_CTX_get_error(context)));
    }
    X509_STORE_CTX_free(context);
    certificates_free(trusted);
    return ok;
}

bool own_certificate_check(const struct settings *settings, const char *certificate, const char *ca,
                           const char *client_ca, struct error *error)
{
    STACK_OF(X509) *chain = certificates_parse(certificate);
    if (!chain)
        return fail_no_memory(error);
    bool calls_shards = settings_call_others(settings);
    const char *reached_at = settings->advertise[0]  ? settings->advertise
                             : settings->shard_count ? settings->cluster[settings->shard]
                             : calls_shards          ? settings->listen
                                                     : NULL;
    bool ok =
        (!reached_at || check_names(sk_X509_value(chain, 0), reached_at, error)) &&
        (!ca || check_signer(chain, ca, X509_PURPOSE_SSL_SERVER, error) ||
         fail_within(error, "tls-ca does not vouch for it")) &&
        (!client_ca || !calls_shards ||
         check_signer(chain, client_ca, X509_PURPOSE_SSL_CLIENT, error) ||
         fail_within(error, "%s show it as a client's, and tls-client-ca does not vouch for that",
                     settings_are_managed(settings) ? "nodes" : "timed saves"));
    certificates_free(chain);
    ERR_clear_error();
    return ok;
}
