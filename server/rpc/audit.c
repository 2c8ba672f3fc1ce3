#include "server/rpc/audit.h"

#include <ctype.h>
#include <grpc/grpc_security.h>
#include <grpc/support/alloc.h>
#include <stdio.h>
#include <stdlib.h>

#include "server/base/log.h"

/* A rate limit for each kind, so that a flood of one hides no other. */
static struct {
    const char *what;
    struct log_site site;
} kinds[NEWS_KIND_COUNT] = {
    [NEWS_CREATE] = {"creates", {LIMIT_AUDIT_BURST}},
    [NEWS_DROP] = {"drops", {LIMIT_AUDIT_BURST}},
    [NEWS_DISCARD] = {"drops of unfinished variables", {LIMIT_AUDIT_BURST}},
    [NEWS_OPTIONS] = {"option changes", {LIMIT_AUDIT_OPTIONS_BURST}},
    [NEWS_SAVE] = {"saves", {LIMIT_AUDIT_BURST}},
    [NEWS_RESTORE] = {"restores", {LIMIT_AUDIT_BURST}},
    [NEWS_ACCEPT] = {"accepted losses", {LIMIT_AUDIT_BURST}},
    [NEWS_TAKEOVER] = {"takeovers of ranks", {LIMIT_AUDIT_BURST}},
    [NEWS_OVERDUE] = {"dropped workers", {LIMIT_AUDIT_BURST}},
};

struct label {
    char text[320];
};

/* gRPC gives a URI, in which the brackets of an IPv6 address are escaped. */
static struct label peer_of(const struct asker *asker)
{
    struct label peer = {""};
    char *uri = grpc_call_get_peer(asker->grpc);
    const char *rest = uri;
    for (size_t length = 0; *rest && length + 1 < sizeof peer.text; length++) {
        bool is_escape = rest[0] == '%' && isxdigit((uint8_t)rest[1]) && isxdigit((uint8_t)rest[2]);
        peer.text[length] = *rest;
        if (is_escape)
            peer.text[length] = (char)strtol((char[]){rest[1], rest[2], '\0'}, NULL, 16);
        rest += is_escape ? 3 : 1;
    }
    gpr_free(uri);
    return peer;
}

/* A shard without tokens has not checked the one that it was shown. */
static struct label token_of(const struct asker *asker)
{
    struct label token = {""};
    struct auth_config *auth = access_hold(asker->access);
    const uint8_t *digest = asker->caller->digest;
    if (auth->token_count && asker->caller->has_token)
        snprintf(token.text, sizeof token.text, ", token %02x%02x%02x%02x", digest[0], digest[1],
                 digest[2], digest[3]);
    auth_config_release(auth);
    return token;
}

static const grpc_auth_property *find_property(const grpc_auth_context *context, const char *name)
{
    grpc_auth_property_iterator found = grpc_auth_context_find_properties_by_name(context, name);
    return grpc_auth_property_iterator_next(&found);
}

static struct label certificate_of(const struct asker *asker)
{
    struct label certificate = {""};
    grpc_auth_context *context = grpc_call_auth_context(asker->grpc);
    if (!context)
        return certificate;
    const grpc_auth_property *name = find_property(context, GRPC_X509_CN_PROPERTY_NAME);
    if (!name || !name->value_length)
        name = find_property(context, GRPC_X509_SAN_PROPERTY_NAME);
    if (name)
        snprintf(certificate.text, sizeof certificate.text, ", certificate '%.*s'",
                 name->value_length < LIMIT_NAME_BYTES ? (int)name->value_length : LIMIT_NAME_BYTES,
                 name->value);
    grpc_auth_context_release(context);
    return certificate;
}

static void log_item(const struct news_item *item, const struct asker *asker)
{
    struct log_site *site = &kinds[item->kind].site;
    if (!asker || item->kind == NEWS_OVERDUE) {
        log_line(site, LOG_LEVEL_INFO, "%s", item->text);
        return;
    }
    /* A creation that fails clears up after itself, and was never logged. */
    if (item->kind == NEWS_DISCARD && asker->operation != OPERATION_DROP)
        return;
    /* The caller comes first, so that no name that it chose can pose as one, or crowd it out. */
    log_line(site, LOG_LEVEL_INFO, "%s (%s%s%s) %s", peer_of(asker).text,
             role_names[asker->caller->role], token_of(asker).text, certificate_of(asker).text,
             item->text);
}

void audit_begin(struct news *news)
{
    *news = (struct news){0};
    news_collect(log_wants(LOG_LEVEL_INFO) ? news : NULL);
}

void audit_end(struct news *news, const struct asker *asker)
{
    news_collect(NULL);
    for (struct news_item *item = news->first, *next; item; item = next) {
        next = item->next;
        log_item(item, asker);
        free(item);
    }
    if (news->lost)
        log_warning("changes that were not logged, for want of memory: %u", news->lost);
}

void audit_count_unlogged(bool all)
{
    for (enum news_kind kind = 0; kind < NEWS_KIND_COUNT; kind++)
        log_count_dropped(&kinds[kind].site, kinds[kind].what, all);
}
