#include "server/config/exposure.h"

#include <netinet/in.h>

#include "server/base/resolve.h"

static bool is_loopback(const struct sockaddr *address)
{
    if (address->sa_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
    return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

/* It frees them. */
static bool is_all_loopback(struct addrinfo *found)
{
    bool local = true;
    for (const struct addrinfo *one = found; one; one = one->ai_next)
        local &= is_loopback(one->ai_addr);
    freeaddrinfo(found);
    return local;
}

static bool check_loopback(const char *text, const char *lack, struct error *error)
{
    struct addrinfo *found = resolve_listen(text, error);
    if (!found)
        return fail_within(error, "cannot listen on %s", text);
    return is_all_loopback(found) ||
           fail(error, ERROR_INVALID,
                "other hosts could reach %s, which has no %s. Set that up, or give "
                "--insecure if you trust the whole network",
                text, lack);
}

/* Whoever can write to etcd can take a shard away. A name that is not there yet is another host's.
 */
static bool check_etcd(const struct etcd_settings *etcd, struct error *error)
{
    for (unsigned i = 0; !etcd->has_tls && i < etcd->count; i++) {
        struct addrinfo *found = resolve_listen(etcd->endpoints[i], error);
        if (!found || !is_all_loopback(found))
            return fail(error, ERROR_INVALID,
                        "etcd at %s is on another host, and has no TLS. Use https, or give "
                        "--insecure if you trust the whole network",
                        etcd->endpoints[i]);
    }
    return true;
}

bool exposure_check(const struct settings *settings, struct error *error)
{
    bool encrypts = settings->credentials.tls_cert[0];
    if (!settings->insecure && !check_etcd(&settings->etcd, error))
        return false;
    if (settings->insecure ||
        (encrypts && (settings->credentials.tls_client_ca[0] || settings_have_tokens(settings))))
        return true;
    const char *lack = encrypts ? "authentication (a token file, or tls-client-ca)"
                       : settings_have_tokens(settings)
                           ? "TLS (tls-cert and tls-key)"
                           : "TLS (tls-cert and tls-key) or authentication (a token file)";
    return check_loopback(settings->listen, lack, error) &&
           (!settings->metrics[0] || check_loopback(settings->metrics, lack, error));
}
