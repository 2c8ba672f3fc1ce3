#include "server/config/exposure.h"

#include <netinet/in.h>

#include "server/base/resolve.h"

static bool is_loopback(const struct sockaddr *address)
{
    if (address->sa_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
    return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

static bool check_loopback(const char *text, const char *lack, struct error *error)
{
    struct addrinfo *found = resolve_listen(text, error);
    if (!found)
        return fail_within(error, "cannot listen on %s", text);
    bool local = true;
    for (const struct addrinfo *one = found; one; one = one->ai_next)
        local &= is_loopback(one->ai_addr);
    freeaddrinfo(found);
    return local || fail(error, ERROR_INVALID,
                         "other hosts could reach %s, which has no %s. Set that up, or give "
                         "--insecure if you trust the whole network",
                         text, lack);
}

bool exposure_check(const struct settings *settings, struct error *error)
{
    bool encrypts = settings->credentials.tls_cert[0];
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
