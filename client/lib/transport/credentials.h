/*
 * What a client trusts, and what it shows. It comes from files, which may be replaced meanwhile,
 * and a bad replacement is ignored. Once the client runs, the engine's mutex guards it.
 */
#ifndef LIB_CREDENTIALS_H
#define LIB_CREDENTIALS_H

#include <paramd.h>

#include "common/arena.h"
#include "common/error.h"

enum credential {
    CREDENTIAL_CA,
    CREDENTIAL_CERTIFICATE,
    CREDENTIAL_KEY,
    CREDENTIAL_TOKEN,
    CREDENTIAL_COUNT
};

struct credentials {
    struct arena arena;
    const char *paths[CREDENTIAL_COUNT]; /* NULL for none */
    const char *texts[CREDENTIAL_COUNT]; /* PEM, and the value of the authorization header */
    unsigned version;                    /* it rises when they change */
};

/* Free it in any case. */
bool credentials_read(const struct paramd_connect_options *options, struct credentials *out,
                      struct error *error);
bool credentials_copy(const struct credentials *from, struct credentials *out, struct error *error);
void credentials_free(struct credentials *credentials);

/* The client's certificate, if it has one, was valid when it was read, but may not be now. */
bool credentials_check_dates(const struct credentials *credentials, struct error *error);

/* Reads the files again, and takes what they hold if all of it is good. */
void credentials_refresh(struct credentials *credentials);

#endif
