#include "client/lib/transport/certificate_probe.h"

#include <grpc/support/string_util.h>
#include <openssl/err.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "proto/certificate_dates.h"
#include "proto/secrets.h"

/* Seldom, since a shard logs each such handshake as one that failed. */
static const double PROBE_EVERY_SECONDS = 5;

/* Shared with gRPC, which fills it in and lets go of it on any thread. */
struct sighting {
    grpc_tls_certificate_verifier_external verifier;
    atomic_uint references;
    _Atomic(char *) chain; /* PEM */
};

static void release_sighting(void *context)
{
    struct sighting *sighting = context;
    if (--sighting->references)
        return;
    free(sighting->chain);
    free(sighting);
}

static int keep_and_refuse(void *context, grpc_tls_custom_verification_check_request *request,
                           grpc_tls_on_custom_verification_check_done_cb later, void *argument,
                           grpc_status_code *status, char **details)
{
    (void)later, (void)argument;
    struct sighting *sighting = context;
    const char *chain = request->peer_info.peer_cert_full_chain;
    free(atomic_exchange(&sighting->chain, chain ? strdup(chain) : NULL));
    *status = GRPC_STATUS_UNAUTHENTICATED;
    *details = gpr_strdup("this was only a look at the certificate");
    return true; /* it has decided */
}

static void cancel_nothing(void *context, grpc_tls_custom_verification_check_request *request)
{
    (void)context, (void)request;
}

static void begin_handshake(struct certificate_probe *probe, const char *address)
{
    struct sighting *sighting = probe->sighting = malloc(sizeof *sighting);
    if (!sighting)
        return;
    *sighting = (struct sighting){{sighting, keep_and_refuse, cancel_nothing, release_sighting}, 2};
    grpc_tls_certificate_verifier *verifier =
        grpc_tls_certificate_verifier_external_create(&sighting->verifier);
    grpc_tls_credentials_options *options = grpc_tls_credentials_options_create();
    grpc_tls_credentials_options_set_verify_server_cert(options, false);
    grpc_tls_credentials_options_set_certificate_verifier(options, verifier);
    grpc_tls_certificate_verifier_release(verifier);
    probe->grpc =
        rpc_channel_with(address, DEFAULT_KEEPALIVE_SECONDS, grpc_tls_credentials_create(options));
    grpc_channel_check_connectivity_state(probe->grpc, true);
}

static void end_handshake(struct certificate_probe *probe)
{
    if (!probe->sighting)
        return;
    grpc_channel_destroy(probe->grpc);
    release_sighting(probe->sighting);
    probe->grpc = NULL;
    probe->sighting = NULL;
}

static void judge(const char *pem, const char *ca, struct error *verdict)
{
    STACK_OF(X509) *chain = certificates_parse(pem);
    STACK_OF(X509) *trusted = certificates_parse(ca);
    X509_STORE_CTX *verification = X509_STORE_CTX_new();
    verdict->code = ERROR_NONE;
    if (chain && trusted && verification &&
        X509_STORE_CTX_init(verification, NULL, sk_X509_value(chain, 0), chain)) {
        X509_STORE_CTX_set0_trusted_stack(verification, trusted);
        if (X509_verify_cert(verification) != 1)
            (void)dates_check_verification(verification, "the shard's", verdict);
    }
    X509_STORE_CTX_free(verification);
    certificates_free(trusted);
    certificates_free(chain);
    ERR_clear_error();
}

bool certificate_probe_check(struct certificate_probe *probe, const char *address, const char *ca,
                             struct error *error)
{
    char *chain = probe->sighting ? atomic_exchange(&probe->sighting->chain, NULL) : NULL;
    if (chain) {
        end_handshake(probe);
        judge(chain, ca, &probe->verdict);
        free(chain);
    } else if (clock_now() >= probe->next_at) {
        if (probe->sighting) /* it saw none */
            probe->verdict.code = ERROR_NONE;
        end_handshake(probe);
        begin_handshake(probe, address);
        probe->next_at = clock_now() + PROBE_EVERY_SECONDS;
    }
    return !probe->verdict.code || fail(error, probe->verdict.code, "%s", probe->verdict.message);
}

void certificate_probe_stop(struct certificate_probe *probe)
{
    end_handshake(probe);
    probe->next_at = 0;
    probe->verdict.code = ERROR_NONE;
}
