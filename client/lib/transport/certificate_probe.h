/*
 * Finds out whether a handshake failed for the dates of the shard's certificate.
 *
 * gRPC does not show a certificate that it refuses. So a probe makes a handshake of its own, keeps
 * the certificate and then refuses it, whatever it is. It carries no call and no credentials.
 */
#ifndef LIB_CERTIFICATE_PROBE_H
#define LIB_CERTIFICATE_PROBE_H

#include "common/error.h"
#include "proto/grpc_setup.h"

/* All zeros is one that has not begun. */
struct certificate_probe {
    grpc_channel *grpc; /* these two are NULL unless a handshake is under way */
    struct sighting *sighting;
    double next_at;
    struct error verdict; /* on the last certificate seen; its code is 0 if the dates are fine */
};

/*
 * For each failure of a handshake. It does not wait, so the first calls know nothing yet. `ca` is
 * PEM: the dates on a certificate that it does not vouch for are beside the point.
 */
bool certificate_probe_check(struct certificate_probe *probe, const char *address, const char *ca,
                             struct error *error);

/* Forgets what it has seen. It may be used again. */
void certificate_probe_stop(struct certificate_probe *probe);

#endif
