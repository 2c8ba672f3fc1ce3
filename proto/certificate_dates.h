/*
 * Says that a certificate has expired, or is not valid yet, where gRPC says only that a handshake
 * failed. An error begins with `whose`, such as "the shard's". None of this decides whom to trust.
 */
#ifndef PROTO_CERTIFICATE_DATES_H
#define PROTO_CERTIFICATE_DATES_H

#include <openssl/x509.h>
#include <time.h>

#include "common/error.h"

time_t certificate_expiry(const X509 *certificate);

/* Of `certificate`, which is `own` or one of the authorities above that. */
bool dates_check(const X509 *certificate, const X509 *own, const char *whose, struct error *error);

/* Fails if that verification did, and for a date. */
bool dates_check_verification(X509_STORE_CTX *verification, const char *whose, struct error *error);

/* "CN=worker", say. */
struct subject_text {
    char text[96];
};
struct subject_text subject_text(const X509 *certificate);

#endif
