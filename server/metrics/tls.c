#include "server/metrics/tls.h"

#include <gnutls/x509.h>
#include <stdlib.h>
#include <string.h>

#include "proto/certificate_dates.h"
#include "server/base/log.h"

struct tls_keys {
    uint64_t version; /* of the auth config */
    unsigned references;
    bool checks_clients;
    gnutls_certificate_credentials_t credentials;
};

static gnutls_datum_t datum_of(char *pem)
{
    return (gnutls_datum_t){(unsigned char *)pem, (unsigned)strlen(pem)};
}

static bool load(struct tls_keys *keys, const struct auth_config *auth, struct error *error)
{
    if (gnutls_certificate_allocate_credentials(&keys->credentials) < 0)
        return fail_no_memory(error);
    gnutls_datum_t certificate = datum_of(auth->certificate), key = datum_of(auth->key);
    int status = gnutls_certificate_set_x509_key_mem(keys->credentials, &certificate, &key,
                                                     GNUTLS_X509_FMT_PEM);
    if (status < 0)
        return fail(error, ERROR_INVALID, "GnuTLS cannot use tls-cert and tls-key: %s",
                    gnutls_strerror(status));
    if (!auth->client_ca)
        return true;
    gnutls_datum_t authority = datum_of(auth->client_ca);
    status =
        gnutls_certificate_set_x509_trust_mem(keys->credentials, &authority, GNUTLS_X509_FMT_PEM);
    return status >= 0 || fail(error, ERROR_INVALID, "GnuTLS cannot use tls-client-ca: %s",
                               gnutls_strerror(status));
}

bool tls_keys_refresh(struct tls_keys **keys, const struct auth_config *auth, struct error *error)
{
    if (*keys && (*keys)->version == auth->version)
        return true;
    /* The old ones are no fall-back: they may trust an authority that was just withdrawn. */
    tls_keys_release(*keys);
    if (!(*keys = malloc(sizeof **keys)))
        return fail_no_memory(error);
    **keys = (struct tls_keys){auth->version, 1, auth->client_ca != NULL};
    if (load(*keys, auth, error))
        return true;
    tls_keys_release(*keys);
    *keys = NULL;
    return false;
}

/* GnuTLS tells it of each certificate that it has judged. */
static int log_wrong_dates(gnutls_x509_crt_t judged, gnutls_x509_crt_t issuer,
                           gnutls_x509_crl_t revoked, unsigned status)
{
    (void)issuer, (void)revoked;
    unsigned dates = GNUTLS_CERT_EXPIRED | GNUTLS_CERT_NOT_ACTIVATED;
    gnutls_datum_t der;
    if (!(status & dates) || status & ~(dates | GNUTLS_CERT_INVALID) ||
        gnutls_x509_crt_export2(judged, GNUTLS_X509_FMT_DER, &der) < 0)
        return 0;
    X509 *certificate = d2i_X509(NULL, &(const unsigned char *){der.data}, der.size);
    struct error error;
    if (certificate && !dates_check(certificate, certificate, "its", &error))
        log_warning("refused %s at the metrics port: %s", subject_text(certificate).text,
                    error.message);
    X509_free(certificate);
    gnutls_free(der.data);
    return 0;
}

struct tls_keys *tls_keys_apply(struct tls_keys *keys, gnutls_session_t session)
{
    static gnutls_typed_vdata_st purpose = {GNUTLS_DT_KEY_PURPOSE_OID,
                                            (unsigned char *)GNUTLS_KP_TLS_WWW_CLIENT};
    if (keys->checks_clients) {
        gnutls_certificate_server_set_request(session, GNUTLS_CERT_REQUIRE);
        gnutls_session_set_verify_cert2(session, &purpose, 1, 0);
        gnutls_session_set_verify_output_function(session, log_wrong_dates);
    }
    if (gnutls_credentials_set(session, GNUTLS_CRD_CERTIFICATE, keys->credentials) < 0)
        return NULL;
    keys->references++;
    return keys;
}

void tls_keys_release(struct tls_keys *keys)
{
    if (!keys || --keys->references)
        return;
    if (keys->credentials)
        gnutls_certificate_free_credentials(keys->credentials);
    free(keys);
}
