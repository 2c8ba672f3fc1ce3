#include "server/config/managed.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistr.h>

#include "server/config/setting_values.h"

#define ETCD_PORT "2379"

static bool add_endpoint(struct etcd_settings *etcd, const char *url, size_t length,
                         struct error *error)
{
    bool has_tls = strncasecmp(url, "https://", 8) == 0;
    size_t scheme = has_tls ? 8 : strncasecmp(url, "http://", 7) == 0 ? 7 : 0;
    if (memchr(url, '@', length)) /* not quoted, since it may hold a password */
        return fail(error, ERROR_INVALID, "give a user with etcd-user, and not in the URL");
    length -= length > scheme && url[length - 1] == '/';
    if (length - scheme > LIMIT_ADDRESS_BYTES - sizeof ETCD_PORT ||
        memchr(url + scheme, '/', length - scheme))
        return fail(error, ERROR_INVALID, "'%.*s' is not http://HOST:PORT or https://HOST:PORT",
                    (int)length, url);
    if (etcd->count == LIMIT_ETCD_ENDPOINTS)
        return fail(error, ERROR_INVALID, "it takes at most %d URLs", LIMIT_ETCD_ENDPOINTS);
    if (etcd->count && has_tls != etcd->has_tls)
        return fail(error, ERROR_INVALID, "either all of its URLs are https, or none");
    etcd->has_tls = has_tls;
    char *endpoint = etcd->endpoints[etcd->count++];
    bool has_port = url[length - 1] != ']' && memchr(url + scheme, ':', length - scheme);
    snprintf(endpoint, sizeof(address_text), "%.*s%s", (int)(length - scheme), url + scheme,
             has_port ? "" : ":" ETCD_PORT);
    return address_parse(endpoint, false, &(struct address){0}, error);
}

bool parse_etcd(struct settings *settings, const char *text, struct error *error)
{
    settings->etcd.count = 0;
    for (size_t length; (length = address_list_next(&text)); text += length)
        if (!add_endpoint(&settings->etcd, text, length, error))
            return false;
    return settings->etcd.count || fail(error, ERROR_INVALID, "the list of URLs is empty");
}

bool parse_advertise(struct settings *settings, const char *text, struct error *error)
{
    snprintf(settings->advertise, sizeof settings->advertise, "%s", text);
    return address_parse(text, false, &(struct address){0}, error);
}

bool parse_zone(struct settings *settings, const char *text, struct error *error)
{
    bool is_text = text[0] && !u8_check((const uint8_t *)text, strlen(text));
    for (const char *at = text; *at; at++)
        is_text &= (uint8_t)*at >= ' ' && *at != '\x7f';
    return is_text ? parse_text(text, settings->zone, LIMIT_ZONE_BYTES, error)
                   : fail(error, ERROR_INVALID, "it is UTF-8 with no control characters");
}

bool parse_shards(struct settings *settings, const char *text, struct error *error)
{
    return parse_number(text, 1, LIMIT_SHARDS, &settings->shards, error);
}

bool parse_standbys(struct settings *settings, const char *text, struct error *error)
{
    return parse_number(text, 0, LIMIT_STANDBYS, &settings->standbys, error);
}

#define PATH_PARSER(member)                                                                    \
    bool parse_etcd_##member(struct settings *settings, const char *text, struct error *error) \
    {                                                                                          \
        return parse_path(text, settings->etcd.member, sizeof(path_text) - 1, error);          \
    }
PATH_PARSER(ca)
PATH_PARSER(cert)
PATH_PARSER(key)
PATH_PARSER(password_file)

bool parse_etcd_user(struct settings *settings, const char *text, struct error *error)
{
    return parse_text(text, settings->etcd.user, LIMIT_NAME_BYTES, error);
}

static bool check_etcd(const struct etcd_settings *etcd, struct error *error)
{
    if (!etcd->cert[0] != !etcd->key[0])
        return fail(error, ERROR_INVALID, "etcd-cert and etcd-key go together");
    if (!etcd->user[0] != !etcd->password_file[0])
        return fail(error, ERROR_INVALID, "etcd-user and etcd-password-file go together");
    if (!etcd->has_tls && (etcd->ca[0] || etcd->cert[0]))
        return fail(error, ERROR_INVALID, "%s needs etcd's URLs to be https",
                    etcd->ca[0] ? "etcd-ca" : "etcd-cert");
    return !etcd->has_tls || etcd->ca[0] ||
           fail(error, ERROR_INVALID, "an https URL of etcd needs etcd-ca");
}

static bool listens_everywhere(const char *listen)
{
    struct address address;
    return address_parse(listen, true, &address, &(struct error){0}) &&
           !address.host[strspn(address.host, "0.:")];
}

bool managed_finish(struct settings *settings, struct error *error)
{
    unsigned listed = settings->shard_count;
    const char *own = listed ? settings->cluster[settings->shard] : NULL;
    if (listed && settings->shards && settings->shards != listed)
        return fail(error, ERROR_INVALID, "shards is %u, but cluster lists %u", settings->shards,
                    listed);
    if (own && settings->advertise[0] && strcmp(own, settings->advertise) != 0)
        return fail(error, ERROR_INVALID, "advertise must be this shard's entry in cluster, %s",
                    own);
    if (own)
        memcpy(settings->advertise, own, sizeof settings->advertise);
    if (!settings->shards)
        settings->shards = listed ? listed : 1;
    const char *reached_at = settings->advertise[0] ? settings->advertise : settings->listen;
    if (listens_everywhere(reached_at))
        return fail(error, ERROR_INVALID,
                    "others cannot reach a node at %s; set advertise to its HOST:PORT", reached_at);
    return check_etcd(&settings->etcd, error);
}
