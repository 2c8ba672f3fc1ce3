#include "server/rpc/port.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "proto/grpc_setup.h"
#include "server/base/resolve.h"
#include "server/rpc/expiry_log.h"

static int bind_error(const struct addrinfo *address)
{
    int probe = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return errno;
    setsockopt(probe, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    int problem = bind(probe, address->ai_addr, address->ai_addrlen) == 0 ? 0 : errno;
    close(probe);
    return problem;
}

/* gRPC does not say why it could not bind, and is content with only some of a name's addresses. */
static bool check_bindable(const char *listen, struct error *error)
{
    struct addrinfo *found = resolve_listen(listen, error);
    if (!found)
        return false;
    bool usable = false;
    int problem = 0;
    for (const struct addrinfo *one = found; one && problem != EADDRINUSE; one = one->ai_next) {
        problem = bind_error(one);
        usable |= !problem;
    }
    freeaddrinfo(found);
    if (problem == EADDRINUSE)
        return fail(error, ERROR_CONFLICT, "the port is taken by another process");
    return usable || fail(error, ERROR_INVALID, "%s", strerror(problem));
}

/* gRPC asks before each handshake. */
static grpc_ssl_certificate_config_reload_status
give_certificate(void *context, grpc_ssl_server_certificate_config **config)
{
    struct port *port = context;
    struct auth_config *auth = access_hold(port->access);
    bool is_new = atomic_exchange(&port->version, auth->version) != auth->version;
    /* gRPC insists on some, even where it asks no client for a certificate. */
    const char *roots = auth->client_ca ? auth->client_ca : auth->certificate;
    if (is_new)
        *config = grpc_ssl_server_certificate_config_create(
            roots, &(grpc_ssl_pem_key_cert_pair){auth->key, auth->certificate}, 1);
    auth_config_release(auth);
    return is_new ? GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_NEW
                  : GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_UNCHANGED;
}

static grpc_server_credentials *make_credentials(struct port *port)
{
    struct auth_config *auth = access_hold(port->access);
    bool encrypts = auth->certificate;
    grpc_ssl_client_certificate_request_type demand =
        auth->client_ca ? GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY
                        : GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE;
    auth_config_release(auth);
    if (!encrypts)
        return grpc_insecure_server_credentials_create();
    expiry_log_start();
    return grpc_ssl_server_credentials_create_with_options(
        grpc_ssl_server_credentials_create_options_using_config_fetcher(demand, give_certificate,
                                                                        port));
}

bool port_open(struct port *port, grpc_server *server, const char *listen, address_text bound,
               struct error *error)
{
    if (!check_bindable(listen, error))
        return false;
    grpc_server_credentials *credentials = make_credentials(port);
    int number = grpc_server_add_http2_port(server, listen, credentials);
    grpc_server_credentials_release(credentials);
    snprintf(bound, sizeof(address_text), "%.*s:%d", (int)(strrchr(listen, ':') - listen), listen,
             number);
    return number || fail(error, ERROR_CONFLICT, "the port is taken, or cannot be used");
}
