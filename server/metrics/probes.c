#include "server/metrics/probes.h"

#include <microhttpd.h>
#include <string.h>

#include "server/base/log.h"
#include "server/base/watchdog.h"
#include "server/metrics/listener.h"

/* Anyone may connect, and no host may keep the orchestrator out. */
enum { MOST_CONNECTIONS = 1000, MOST_CONNECTIONS_FROM_A_HOST = 8, IDLE_SECONDS = 2 };

static unsigned status_of(struct probes *probes, const char *path)
{
    enum process_phase phase = probes->phase;
    bool is_good;
    if (strcmp(path, "/livez") == 0) /* a kill in mid-save would lose what can still be kept */
        is_good = phase != PROCESS_SERVING || !watchdog_is_starved();
    else if (strcmp(path, "/startupz") == 0)
        is_good = phase != PROCESS_STARTING;
    else if (strcmp(path, "/readyz") == 0)
        is_good = phase == PROCESS_SERVING && probes->is_ready(probes->context);
    else
        return MHD_HTTP_NOT_FOUND;
    return is_good ? MHD_HTTP_OK : MHD_HTTP_SERVICE_UNAVAILABLE;
}

static enum MHD_Result on_request(void *context, struct MHD_Connection *connection,
                                  const char *path, const char *method, const char *version,
                                  const char *upload, size_t *upload_bytes, void **request)
{
    (void)method, (void)version, (void)upload, (void)upload_bytes, (void)request;
    struct MHD_Response *empty = MHD_create_response_from_buffer(0, "", MHD_RESPMEM_PERSISTENT);
    if (!empty)
        return MHD_NO;
    enum MHD_Result result = MHD_queue_response(connection, status_of(context, path), empty);
    MHD_destroy_response(empty);
    return result;
}

bool probes_start(struct probes *probes, const char *address, struct error *error)
{
    address_text bound;
    int listener = listener_open(address, bound, error);
    if (listener < 0)
        return fail_within(error, "cannot serve probes on %s", address);
    probes->http = MHD_start_daemon(
        MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL, on_request, probes,
        MHD_OPTION_LISTEN_SOCKET, listener, MHD_OPTION_CONNECTION_LIMIT, MOST_CONNECTIONS,
        MHD_OPTION_PER_IP_CONNECTION_LIMIT, MOST_CONNECTIONS_FROM_A_HOST,
        MHD_OPTION_CONNECTION_TIMEOUT, IDLE_SECONDS, MHD_OPTION_END);
    if (probes->http)
        log_announce("probes are on %s", bound);
    return probes->http || fail(error, ERROR_INTERNAL, "libmicrohttpd did not start");
}

void probes_stop(struct probes *probes)
{
    if (probes->http)
        MHD_stop_daemon(probes->http);
    probes->http = NULL;
}
