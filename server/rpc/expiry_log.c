/*
 * gRPC has no callback for a certificate that it refuses. But OpenSSL lets a program attach data to
 * every verification, and calls back when each one ends. That only looks on, and decides nothing.
 */
#include "server/rpc/expiry_log.h"

#include <pthread.h>

#include "proto/certificate_dates.h"
#include "server/base/log.h"

static void on_begun(void *verification, void *mark, CRYPTO_EX_DATA *data, int index, long number,
                     void *pointer)
{
    (void)mark, (void)number, (void)pointer;
    CRYPTO_set_ex_data(data, index, verification);
}

/* It may be called again later, with no mark, when the certificates are gone. */
static void on_ended(void *verification, void *mark, CRYPTO_EX_DATA *data, int index, long number,
                     void *pointer)
{
    (void)data, (void)index, (void)number, (void)pointer;
    struct error error;
    if (mark && !dates_check_verification(verification, "its", &error))
        log_warning("a handshake met %s: %s",
                    subject_text(X509_STORE_CTX_get0_cert(verification)).text, error.message);
}

static void attach(void)
{
    X509_STORE_CTX_get_ex_new_index(0, NULL, on_begun, NULL, on_ended);
}

void expiry_log_start(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, attach);
}
