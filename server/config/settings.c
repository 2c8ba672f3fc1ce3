#include "server/config/settings.h"

#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>
#include <xxhash.h>

#include "common/duration.h"
#include "common/size.h"
#include "proto/grpc_setup.h"
#include "server/config/cgroup.h"
#include "server/config/managed.h"
#include "server/config/setting_values.h"

enum {
    MAX_THREADS = 1024,
    MAX_GPU = 255,
    MAX_KEEP = 10000,
    MIN_REQUEST_MEMORY_MIB = 32,
    DEFAULT_KEEP = 3,
    DEFAULT_STOP_TIMEOUT_SECONDS = 60,
    DAY_SECONDS = 86400
};

static bool add_shard(struct settings *settings, const char *text, size_t length,
                      struct error *error)
{
    if (settings->shard_count == LIMIT_SHARDS)
        return fail(error, ERROR_INVALID, "a cluster has at most %d shards", LIMIT_SHARDS);
    if (length > LIMIT_ADDRESS_BYTES)
        return fail(error, ERROR_INVALID, "an address has at most %d bytes", LIMIT_ADDRESS_BYTES);
    char *address = settings->cluster[settings->shard_count];
    snprintf(address, sizeof(address_text), "%.*s", (int)length, text);
    if (!address_parse(address, false, &(struct address){0}, error))
        return false;
    for (unsigned other = 0; other < settings->shard_count; other++)
        if (strcmp(settings->cluster[other], address) == 0)
            return fail(error, ERROR_INVALID, "%s is listed twice", address);
    settings->shard_count++;
    return true;
}

static bool parse_cluster(struct settings *settings, const char *text, struct error *error)
{
    settings->shard_count = 0;
    for (size_t length; (length = address_list_next(&text)); text += length)
        if (!add_shard(settings, text, length, error))
            return false;
    return settings->shard_count || fail(error, ERROR_INVALID, "the list of addresses is empty");
}

static bool parse_cluster_name(struct settings *settings, const char *text, struct error *error)
{
    size_t length = strspn(text, DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-_");
    if (!length || text[length] || length > CLUSTER_NAME_BYTES)
        return fail(error, ERROR_INVALID, "'%s' is not 1 to %d of a-z, A-Z, 0-9, '.', '-' and '_'",
                    text, CLUSTER_NAME_BYTES);
    memcpy(settings->cluster_name, text, length + 1);
    return true;
}

static bool parse_shard(struct settings *settings, const char *text, struct error *error)
{
    settings->has_shard = true;
    return parse_number(text, 0, LIMIT_SHARDS - 1, &settings->shard, error);
}

static bool parse_listen(struct settings *settings, const char *text, struct error *error)
{
    snprintf(settings->listen, sizeof settings->listen, "%s", text);
    return address_parse(text, true, &(struct address){0}, error);
}

static bool parse_threads(struct settings *settings, const char *text, struct error *error)
{
    return parse_number(text, 1, MAX_THREADS, &settings->threads, error);
}

static bool parse_device(struct settings *settings, const char *text, struct error *error)
{
    unsigned gpu = 0;
    bool cpu = strcasecmp(text, "cpu") == 0;
    bool known =
        cpu || strcasecmp(text, "cuda") == 0 ||
        (strncasecmp(text, "cuda:", 5) == 0 && parse_number(text + 5, 0, MAX_GPU, &gpu, error));
    settings->gpu = cpu ? NO_GPU : (int)gpu;
    return known || fail(error, ERROR_INVALID, "'%s' is not cpu, or cuda:K with K from 0 to %d",
                         text, MAX_GPU);
}

static bool parse_instruction_set(struct settings *settings, const char *text, struct error *error)
{
    bool best = strcmp(text, "auto") == 0;
    settings->instruction_set = best ? instruction_set_best() : instruction_set_find(text);
    if (settings->instruction_set)
        return true;
    error_set(error, ERROR_INVALID, "'%s' is not one of the choices on this processor: auto", text);
    for (const struct instruction_set *set = instruction_sets; set->name; set++)
        if (set->runs_here())
            error_append(error, ", %s", set->name);
    return false;
}

static bool parse_seconds(const char *text, double least, double *out, struct error *error)
{
    return (duration_parse(text, out) && *out >= least && *out <= DAY_SECONDS) ||
           fail(error, ERROR_INVALID, "'%s' is not a time from %gs to 1d, such as 20 or 1m30s",
                text, least);
}

static bool parse_keepalive(struct settings *settings, const char *text, struct error *error)
{
    return parse_seconds(text, 1, &settings->keepalive_seconds, error);
}

static bool parse_stop_timeout(struct settings *settings, const char *text, struct error *error)
{
    return parse_seconds(text, 0, &settings->stop_timeout_seconds, error);
}

static bool parse_failure_timeout(struct settings *settings, const char *text, struct error *error)
{
    return parse_seconds(text, 0.2, &settings->failure_timeout_seconds, error);
}

static bool parse_keep(struct settings *settings, const char *text, struct error *error)
{
    return parse_number(text, 1, MAX_KEEP, &settings->keep, error);
}

static bool parse_after_save(struct settings *settings, const char *text, struct error *error)
{
    const char *closing = text[0] == '"' || text[0] == '\'' ? strchr(text + 1, text[0]) : NULL;
    if (closing && !closing[1] && strchr(text, ' '))
        return fail(error, ERROR_INVALID,
                    "write the command without quotes around the whole of it");
    return parse_text(text, settings->after_save, COMMAND_BYTES, error);
}

/* Not rclone's strings with options in them, whose keys would reach the log. */
static bool parse_checkpoint_remote(struct settings *settings, const char *text,
                                    struct error *error)
{
    size_t name = strspn(text, DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-_");
    bool is_named = name && text[0] != '-' && text[name] == ':';
    if (is_named && strncmp(text + name, "://", 3) == 0)
        return fail(
            error, ERROR_INVALID,
            "it takes no URL; define a remote with `rclone config`, and write NAME:BUCKET/PATH");
    if (!is_named && text[0] != '/')
        return fail(error, ERROR_INVALID,
                    "it is NAME:PATH, with the name of a remote of rclone's, or an absolute path");
    return parse_text(text, settings->checkpoint_remote, LIMIT_DATA_DIR_BYTES, error);
}

static bool parse_memory_limit(struct settings *settings, const char *text, struct error *error)
{
    return size_parse(text, &settings->memory_limit_bytes, error);
}

static bool parse_request_memory(struct settings *settings, const char *text, struct error *error)
{
    return size_parse(text, &settings->request_memory_bytes, error) &&
           (settings->request_memory_bytes >> 20 >= MIN_REQUEST_MEMORY_MIB ||
            fail(error, ERROR_INVALID, "it is at least %dM", MIN_REQUEST_MEMORY_MIB));
}

static bool parse_data_dir(struct settings *settings, const char *text, struct error *error)
{
    return parse_path(text, settings->data_dir, LIMIT_DATA_DIR_BYTES, error);
}

static bool parse_save_every(struct settings *settings, const char *text, struct error *error)
{
    return parse_interval(text, &settings->save_every_seconds, error);
}

static bool parse_save_incremental(struct settings *settings, const char *text, struct error *error)
{
    return parse_switch(text, &settings->save_incremental, error);
}

#define CREDENTIAL_PARSER(name, member)                                                        \
    static bool parse_##name(struct settings *settings, const char *text, struct error *error) \
    {                                                                                          \
        return parse_path(text, settings->credentials.member, sizeof(path_text) - 1, error);   \
    }
CREDENTIAL_PARSER(tls_cert, tls_cert)
CREDENTIAL_PARSER(tls_key, tls_key)
CREDENTIAL_PARSER(tls_ca, tls_ca)
CREDENTIAL_PARSER(tls_client_ca, tls_client_ca)
CREDENTIAL_PARSER(reader_tokens, tokens[ROLE_READER])
CREDENTIAL_PARSER(worker_tokens, tokens[ROLE_WORKER])
CREDENTIAL_PARSER(admin_tokens, tokens[ROLE_ADMIN])

static bool parse_tcp_only(struct settings *settings, const char *text, struct error *error)
{
    return parse_switch(text, &settings->tcp_only, error);
}

static bool parse_auto_reload(struct settings *settings, const char *text, struct error *error)
{
    return parse_switch(text, &settings->auto_reload, error);
}

static bool parse_insecure(struct settings *settings, const char *text, struct error *error)
{
    return parse_switch(text, &settings->insecure, error);
}

static bool parse_metrics(struct settings *settings, const char *text, struct error *error)
{
    snprintf(settings->metrics, sizeof settings->metrics, "%s", text);
    return address_parse(text, true, &(struct address){0}, error);
}

static bool parse_probes(struct settings *settings, const char *text, struct error *error)
{
    snprintf(settings->probes, sizeof settings->probes, "%s", text);
    return address_parse(text, true, &(struct address){0}, error);
}

static bool parse_log_level(struct settings *settings, const char *text, struct error *error)
{
    return parse_choice(strcasecmp(text, "warn") == 0 ? "warning" : text, log_level_names,
                        &settings->log_level, error);
}

static bool parse_log_format(struct settings *settings, const char *text, struct error *error)
{
    return parse_choice(text, (const char *const[]){"text", "json", NULL}, &settings->log_format,
                        error);
}

const struct setting setting_table[] = {
    {"cluster", "ADDR,ADDR,...", "every shard's HOST:PORT, in the same order on all of them",
     parse_cluster},
    {"cluster-name", "NAME", "the same on all shards (default paramd)", parse_cluster_name},
    {"shard", "I", "which of the cluster's shards this is, from 0", parse_shard},
    {"listen", "ADDR", "default: this shard's entry in the cluster, or " DEFAULT_ADDRESS,
     parse_listen},
    {"etcd", "URL,URL,...", "keep the map there, which makes the cluster managed", parse_etcd},
    {"advertise", "ADDR", "where others reach this node (default: listen)", parse_advertise},
    {"zone", "NAME", "what fails together with this node (default: the host)", parse_zone},
    {"shards", "N", "of a new managed cluster (default 1)", parse_shards},
    {"standbys", "K", "for each shard of a new managed cluster (default 1)", parse_standbys},
    {"failure-timeout", "TIME", "of silence before a node is replaced (default 1s)",
     parse_failure_timeout},
    {"etcd-ca", "FILE", "the authority that signs etcd's certificates", parse_etcd_ca},
    {"etcd-cert", "FILE", "a certificate to show etcd", parse_etcd_cert},
    {"etcd-key", "FILE", "its private key", parse_etcd_key},
    {"etcd-user", "NAME", "for etcd's authentication", parse_etcd_user},
    {"etcd-password-file", "FILE", "that user's password", parse_etcd_password_file},
    {"threads", "N", "threads that serve requests (default: one for each usable CPU)",
     parse_threads},
    {"device", "cpu|cuda:K", "where weights and slots are kept and updated (default cpu)",
     parse_device},
    {"memory-limit", "SIZE", "such as 16G (default: 80% of RAM or cgroup, 90% of a GPU)",
     parse_memory_limit},
    {"request-memory", "SIZE", "its part for requests in flight (default: an eighth)",
     parse_request_memory},
    {"instruction-set", "NAME", "auto (default), avx512, avx2, neon or scalar",
     parse_instruction_set},
    {"keepalive", "TIME", "of silence before a client is pinged (default 20s)", parse_keepalive},
    {"tcp-only", NULL, "share no memory with clients on this host", parse_tcp_only},
    {"data-dir", "DIR", "for checkpoints, and the save when it stops (default: none)",
     parse_data_dir},
    {"save-every", "TIME", "save the cluster on a timer, such as 15m (default: never)",
     parse_save_every},
    {"save-incremental", NULL, "timed saves write only the rows that have changed",
     parse_save_incremental},
    {"keep", "N", "how many of those timed checkpoints to keep (default 3)", parse_keep},
    {"after-save", "COMMAND", "run by sh after each checkpoint, on each shard", parse_after_save,
     .is_command = true},
    {"checkpoint-remote", "REMOTE", "copy checkpoints to rclone's NAME:PATH, or to a /PATH",
     parse_checkpoint_remote},
    {"stop-timeout", "TIME", "to go on trying if the last save fails (default 60s)",
     parse_stop_timeout},
    {"tls-cert", "FILE", "this shard's certificate, which turns TLS on", parse_tls_cert,
     .reloads = true},
    {"tls-key", "FILE", "its private key", parse_tls_key, .reloads = true},
    {"tls-ca", "FILE", "the authority that signs the shards' certificates", parse_tls_ca,
     .reloads = true},
    {"tls-client-ca", "FILE", "admit only clients with a certificate from this authority",
     parse_tls_client_ca, .reloads = true},
    {"reader-token-file", "FILE", "tokens, one a line, that may pull and look", parse_reader_tokens,
     .reloads = true},
    {"worker-token-file", "FILE", "that may also create, push and join groups", parse_worker_tokens,
     .reloads = true},
    {"admin-token-file", "FILE", "that may also drop, save and restore", parse_admin_tokens,
     .reloads = true},
    {"auto-reload", NULL, "reload when the files for TLS or tokens change, as on SIGHUP",
     parse_auto_reload},
    {"insecure", NULL, "listen beyond loopback without TLS or authentication", parse_insecure},
    {"metrics", "ADDR", "where Prometheus can scrape /metrics (default: nowhere)", parse_metrics},
    {"probes", "ADDR", "where /livez, /readyz and /startupz answer (default: nowhere)",
     parse_probes},
    {"log-level", "LEVEL", "debug, info (default), warning or error", parse_log_level,
     .reloads = true},
    {"log-format", "text|json", "of the log, on standard error (default text)", parse_log_format},
};

/* Threads beyond a cgroup's quota would only be throttled, in the middle of requests. */
static unsigned usable_cpus(void)
{
    cpu_set_t cpus;
    bool known = sched_getaffinity(0, sizeof cpus, &cpus) == 0;
    return (unsigned)fmin(known ? CPU_COUNT(&cpus) : MAX_THREADS, ceil(cgroup_cpus("")));
}

void settings_init(struct settings *settings)
{
    *settings = (struct settings){
        .cluster_name = "paramd",
        .standbys = 1,
        .failure_timeout_seconds = 1,
        .threads = usable_cpus(),
        .gpu = NO_GPU,
        .keep = DEFAULT_KEEP,
        .log_level = LOG_LEVEL_INFO,
        .instruction_set = instruction_set_best(),
        .keepalive_seconds = DEFAULT_KEEPALIVE_SECONDS,
        .stop_timeout_seconds = DEFAULT_STOP_TIMEOUT_SECONDS,
    };
    gethostname(settings->zone, sizeof settings->zone - 1);
}

bool settings_set(struct settings *settings, size_t index, const char *text, struct error *error)
{
    settings->text_hashes[index] = XXH3_64bits(text, strlen(text));
    return setting_table[index].parse(settings, text, error);
}

bool settings_have_tokens(const struct settings *settings)
{
    const path_text *files = settings->credentials.tokens;
    return files[ROLE_READER][0] || files[ROLE_WORKER][0] || files[ROLE_ADMIN][0];
}

bool settings_call_others(const struct settings *settings)
{
    return settings_are_managed(settings) ||
           (settings->shard == 0 && settings->save_every_seconds > 0);
}

static bool check_credentials(const struct settings *settings, struct error *error)
{
    const struct credential_files *credentials = &settings->credentials;
    bool encrypts = credentials->tls_cert[0];
    if (encrypts != (credentials->tls_key[0] != '\0'))
        return fail(error, ERROR_INVALID, "tls-cert and tls-key go together");
    if (!encrypts && (credentials->tls_ca[0] || credentials->tls_client_ca[0]))
        return fail(error, ERROR_INVALID, "%s needs tls-cert and tls-key",
                    credentials->tls_ca[0] ? "tls-ca" : "tls-client-ca");
    const char *lack = encrypts && !credentials->tls_ca[0] ? "tls-ca"
                       : settings_have_tokens(settings) && !credentials->tokens[ROLE_ADMIN][0]
                           ? "admin-token-file"
                           : NULL;
    if (!lack || !settings_call_others(settings))
        return true;
    return settings_are_managed(settings)
               ? fail(error, ERROR_INVALID, "etcd needs %s, since nodes call each other", lack)
               : fail(error, ERROR_INVALID,
                      "save-every needs %s, since shard 0 calls the shards as a client", lack);
}

/* Or a cluster that was meant to have standbys would run without. */
static bool check_static(struct settings *settings, struct error *error)
{
    bool is_of_etcd = false;
    for (size_t i = 0; i < SETTING_COUNT && setting_table[i].parse != parse_threads; i++) {
        is_of_etcd |= setting_table[i].parse == parse_etcd;
        if (is_of_etcd && settings->text_hashes[i])
            return fail(error, ERROR_INVALID, "%s is for a managed cluster, so it needs etcd",
                        setting_table[i].name);
    }
    return true;
}

static bool check_remote(const struct settings *settings, struct error *error)
{
    const char *remote = settings->checkpoint_remote;
    if (remote[0] && !settings->data_dir[0])
        return fail(error, ERROR_INVALID, "checkpoint-remote needs a data-dir");
    /* By its text alone, since a look at a mount that hangs would stop the start. */
    bool is_same = remote[0] && strcmp(remote, settings->data_dir) == 0;
    return !is_same || fail(error, ERROR_INVALID, "checkpoint-remote cannot be the data-dir");
}

static bool check_own_port(const char *name, const char *address, const char *other,
                           struct error *error)
{
    return !address[0] || strcmp(address, other) != 0 || strcmp(strrchr(address, ':'), ":0") == 0 ||
           fail(error, ERROR_INVALID, "%s needs a port of its own, not %s", name, address);
}

bool settings_finish(struct settings *settings, struct error *error)
{
    unsigned count = settings->shard_count;
    if (count > 1 && !settings->has_shard)
        return fail(error, ERROR_INVALID, "the cluster has %u shards: set shard to one of 0 to %u",
                    count, count - 1);
    if (settings_are_managed(settings) && !count)
        settings->shard = 0; /* it is only the number of its systemd unit */
    if (settings->shard && !count)
        return fail(error, ERROR_INVALID, "shard is %u, but no cluster is set", settings->shard);
    if (settings->shard && settings->shard >= count)
        return fail(error, ERROR_INVALID, "shard is %u, but the cluster's shards are 0 to %u",
                    settings->shard, count - 1);
    if (!settings->data_dir[0] && (settings->save_every_seconds > 0 || settings->after_save[0]))
        return fail(error, ERROR_INVALID, "%s needs a data-dir",
                    settings->after_save[0] ? "after-save" : "save-every");
    if (!settings->listen[0])
        memcpy(settings->listen,
               count ? settings->cluster[settings->shard] : (address_text){DEFAULT_ADDRESS},
               sizeof settings->listen);
    return check_own_port("metrics", settings->metrics, settings->listen, error) &&
           check_own_port("probes", settings->probes, settings->listen, error) &&
           check_own_port("probes", settings->probes, settings->metrics, error) &&
           (settings_are_managed(settings) ? managed_finish : check_static)(settings, error) &&
           check_remote(settings, error) && check_credentials(settings, error);
}
