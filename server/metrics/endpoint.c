#include "server/metrics/endpoint.h"

#include <gnutls/abstract.h>
#include <microhttpd.h>
#include <stdlib.h>
#include <string.h>

#include "server/base/log.h"
#include "server/metrics/listener.h"
#include "server/metrics/tls.h"

enum {
    MOST_CONNECTIONS = 64,
    MOST_CONNECTIONS_FROM_A_HOST = 16,
    MOST_SCRAPES = 4, /* at once, since each keeps all its numbers until they are sent */
    IDLE_SECONDS = 10,
    BLOCK_BYTES = 16 << 10
};

#define TLS_VERSIONS "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2"

/* While `http` runs, only its thread touches the rest. */
struct endpoint {
    struct MHD_Daemon *http;
    address_text address;
    struct access *access;
    collect_fn *collect;
    void *context;
    bool uses_tls;
    struct tls_keys *keys;
    unsigned scrapes;
};

struct body {
    struct endpoint *endpoint;
    struct scrape *scrape;
};

static bool refresh_keys(struct endpoint *endpoint, struct error *error)
{
    struct auth_config *auth = access_hold(endpoint->access);
    bool ok = !auth->certificate || tls_keys_refresh(&endpoint->keys, auth, error);
    auth_config_release(auth);
    return ok;
}

/* The library's own credentials, so that a connection which was given no keys gets no handshake. */
static int offer_no_certificate(gnutls_session_t session, const struct gnutls_cert_retr_st *wanted,
                                gnutls_pcert_st **chain, unsigned *chain_length,
                                gnutls_ocsp_data_st **ocsp, unsigned *ocsp_length,
                                gnutls_privkey_t *key, unsigned *flags)
{
    (void)session, (void)wanted, (void)chain, (void)chain_length;
    (void)ocsp, (void)ocsp_length, (void)key, (void)flags;
    return -1;
}

static void on_connection(void *context, struct MHD_Connection *connection, void **keys,
                          enum MHD_ConnectionNotificationCode event)
{
    struct endpoint *endpoint = context;
    struct error error;
    if (!endpoint->uses_tls)
        return;
    if (event == MHD_CONNECTION_NOTIFY_CLOSED)
        tls_keys_release(*keys);
    else if (!refresh_keys(endpoint, &error))
        log_error("cannot serve metrics: %s", error.message);
    else
        *keys = tls_keys_apply(
            endpoint->keys,
            MHD_get_connection_info(connection, MHD_CONNECTION_INFO_GNUTLS_SESSION)->tls_session);
}

/* A connection has one request, so that none outlasts the authority that let it in. */
static enum MHD_Result respond(struct MHD_Connection *connection, unsigned status,
                               struct MHD_Response *response)
{
    if (!response)
        return MHD_NO;
    const char *type = status == MHD_HTTP_OK ? "text/plain; version=0.0.4; charset=utf-8"
                                             : "text/plain; charset=utf-8";
    bool ok = MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, type) &&
              MHD_add_response_header(response, MHD_HTTP_HEADER_CONNECTION, "close") &&
              (status != MHD_HTTP_UNAUTHORIZED ||
               MHD_add_response_header(response, MHD_HTTP_HEADER_WWW_AUTHENTICATE, "Bearer")) &&
              (status != MHD_HTTP_METHOD_NOT_ALLOWED ||
               MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, MHD_HTTP_METHOD_GET)) &&
              MHD_queue_response(connection, status, response);
    MHD_destroy_response(response);
    return ok ? MHD_YES : MHD_NO;
}

static enum MHD_Result refuse(struct MHD_Connection *connection, unsigned status, const char *why)
{
    return respond(
        connection, status,
        MHD_create_response_from_buffer(strlen(why), (void *)why, MHD_RESPMEM_MUST_COPY));
}

static ssize_t read_body(void *context, uint64_t position, char *buffer, size_t capacity)
{
    (void)position;
    size_t bytes = scrape_read(((struct body *)context)->scrape, buffer, capacity);
    return bytes ? (ssize_t)bytes : MHD_CONTENT_READER_END_OF_STREAM;
}

static void free_body(void *context)
{
    struct body *body = context;
    body->endpoint->scrapes--;
    if (body->scrape)
        scrape_free(body->scrape);
    free(body);
}

/* NULL if memory has run out. */
static struct MHD_Response *new_scrape(struct endpoint *endpoint, bool by_variable)
{
    struct body *body = malloc(sizeof *body);
    if (!body)
        return NULL;
    *body = (struct body){endpoint, scrape_new()};
    endpoint->scrapes++;
    struct MHD_Response *response = NULL;
    if (body->scrape && endpoint->collect(endpoint->context, by_variable, body->scrape) &&
        scrape_is_whole(body->scrape))
        response = MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, BLOCK_BYTES, read_body, body,
                                                     free_body);
    if (!response)
        free_body(body);
    return response;
}

static bool identify(const struct endpoint *endpoint, struct MHD_Connection *connection,
                     struct error *error)
{
    const char *header =
        MHD_lookup_connection_value(connection, MHD_HEADER_KIND, MHD_HTTP_HEADER_AUTHORIZATION);
    struct caller caller = caller_from_header(header, header ? strlen(header) : 0);
    return access_identify(endpoint->access, &caller, error) &&
           (!caller.scope.names[0] ||
            fail(error, ERROR_FORBIDDEN,
                 "the metrics are of all jobs, and the token is only for some"));
}

static enum MHD_Result on_request(void *context, struct MHD_Connection *connection,
                                  const char *path, const char *method, const char *version,
                                  const char *upload, size_t *upload_bytes, void **request)
{
    (void)version, (void)upload, (void)upload_bytes, (void)request;
    struct endpoint *endpoint = context;
    struct error error;
    if (!identify(endpoint, connection, &error)) {
        error_append(&error, "\n");
        return refuse(connection, MHD_HTTP_UNAUTHORIZED, error.message);
    }
    if (strcmp(path, "/metrics") != 0)
        return refuse(connection, MHD_HTTP_NOT_FOUND, "the metrics are at /metrics\n");
    if (strcmp(method, MHD_HTTP_METHOD_GET) != 0)
        return refuse(connection, MHD_HTTP_METHOD_NOT_ALLOWED, "only GET is served\n");
    const char *variables =
        MHD_lookup_connection_value(connection, MHD_GET_ARGUMENT_KIND, "variables");
    bool by_variable = !variables || strcmp(variables, "true") == 0;
    if (!by_variable && strcmp(variables, "false") != 0)
        return refuse(connection, MHD_HTTP_BAD_REQUEST, "'variables' must be true or false\n");
    if (endpoint->scrapes == MOST_SCRAPES)
        return refuse(connection, MHD_HTTP_SERVICE_UNAVAILABLE, "too many scrapes at once\n");
    struct MHD_Response *response = new_scrape(endpoint, by_variable);
    return response ? respond(connection, MHD_HTTP_OK, response)
                    : refuse(connection, MHD_HTTP_SERVICE_UNAVAILABLE, "out of memory\n");
}

static bool start(struct endpoint *endpoint, const char *address, struct error *error)
{
    if (!refresh_keys(endpoint, error))
        return false;
    endpoint->uses_tls = endpoint->keys;
    int listener = listener_open(address, endpoint->address, error);
    if (listener < 0)
        return false;
    /* Without TLS, the options end before those for it. */
    endpoint->http = MHD_start_daemon(
        MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC | (endpoint->uses_tls ? MHD_USE_TLS : 0), 0,
        NULL, NULL, on_request, endpoint, MHD_OPTION_LISTEN_SOCKET, listener,
        MHD_OPTION_CONNECTION_LIMIT, MOST_CONNECTIONS, MHD_OPTION_PER_IP_CONNECTION_LIMIT,
        MOST_CONNECTIONS_FROM_A_HOST, MHD_OPTION_CONNECTION_TIMEOUT, IDLE_SECONDS,
        MHD_OPTION_NOTIFY_CONNECTION, on_connection, endpoint,
        endpoint->uses_tls ? MHD_OPTION_HTTPS_PRIORITIES : MHD_OPTION_END, TLS_VERSIONS,
        MHD_OPTION_HTTPS_CERT_CALLBACK2, offer_no_certificate, MHD_OPTION_END);
    return endpoint->http || fail(error, ERROR_INTERNAL, "libmicrohttpd did not start");
}

struct endpoint *endpoint_open(const char *address, struct access *access, collect_fn *collect,
                               void *context, struct error *error)
{
    struct endpoint *endpoint = malloc(sizeof *endpoint);
    if (!endpoint) {
        (void)fail_no_memory(error);
        return NULL;
    }
    *endpoint = (struct endpoint){.access = access, collect, context};
    if (start(endpoint, address, error))
        return endpoint;
    error_prefix(error, "cannot serve metrics on %s", address);
    endpoint_close(endpoint);
    return NULL;
}

const char *endpoint_address(const struct endpoint *endpoint)
{
    return endpoint->address;
}

void endpoint_close(struct endpoint *endpoint)
{
    if (!endpoint)
        return;
    if (endpoint->http)
        MHD_stop_daemon(endpoint->http);
    tls_keys_release(endpoint->keys);
    free(endpoint);
}
