#include "server/map/roster.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/alarm.h"
#include "server/base/log.h"
#include "server/map/etcd.h"

enum { ALIVE_SECONDS = 3, KNOWN_SECONDS = 3600, NODES_A_SECOND = 200 };
static const double POLL_SECONDS = 0.25, RENEW_SECONDS = 0.7, RENEW_KNOWN_SECONDS = 60;
static const double STALE_SECONDS = 3;

struct key {
    char text[CLUSTER_NAME_BYTES + sizeof(address_text) + 16];
};

struct lease {
    int64_t id;
    double due;
    char *written; /* the value that its key has, or NULL */
};

struct roster {
    const struct settings *settings;
    struct access *access;
    struct etcd *etcd;
    struct key prefix;
    void (*on_change)(void *context);
    void *context;
    bool has_thread;
    pthread_t thread;

    /* The thread's own. */
    struct lease alive, known;
    int64_t revision, key_count; /* of the latest whole reading */
    uint64_t access_version;
    double rival_until;
    struct error verdict; /* on that: why it is not trusted */

    struct alarm alarm; /* whose mutex guards the rest */
    bool is_wanted;
    struct node_record record;
    struct view *view;
    double read_at;
    struct error problem;
    uint32_t swapped_shard;
    struct shard_entry swapped; /* this node's own latest */
};

static struct key key_of(const struct roster *roster, const char *folder, const char *name)
{
    struct key key;
    snprintf(key.text, sizeof key.text, "%s/%s%.*s", roster->settings->cluster_name, folder,
             LIMIT_ADDRESS_BYTES, name);
    return key;
}

static struct key shard_key(const struct roster *roster, uint32_t shard)
{
    char number[16];
    snprintf(number, sizeof number, "%u", shard);
    return key_of(roster, "shards/", number);
}

struct roster *roster_open(const struct settings *settings, struct access *access)
{
    struct roster *roster = calloc(1, sizeof *roster);
    if (!roster || !(roster->etcd = etcd_open(&settings->etcd))) {
        free(roster);
        return NULL;
    }
    roster->settings = settings;
    roster->access = access;
    roster->prefix = key_of(roster, "", "");
    alarm_init(&roster->alarm);
    return roster;
}

struct view *roster_view(struct roster *roster)
{
    pthread_mutex_lock(&roster->alarm.mutex);
    struct view *view = roster->view;
    view->references++;
    pthread_mutex_unlock(&roster->alarm.mutex);
    return view;
}

void roster_entry(struct roster *roster, uint32_t shard, struct shard_entry *entry)
{
    pthread_mutex_lock(&roster->alarm.mutex);
    static const struct shard_entry none;
    const struct view *view = roster->view;
    const struct shard_entry *read =
        shard < view->charter.shard_count ? &view->entries[shard] : &none;
    bool is_later = read != &none && shard == roster->swapped_shard &&
                    roster->swapped.life == read->life && roster->swapped.version > read->version;
    *entry = is_later ? roster->swapped : *read;
    pthread_mutex_unlock(&roster->alarm.mutex);
}

double roster_read_at(struct roster *roster)
{
    pthread_mutex_lock(&roster->alarm.mutex);
    double read_at = roster->read_at;
    pthread_mutex_unlock(&roster->alarm.mutex);
    return read_at;
}

static double poll_seconds(const struct view *view)
{
    return fmax(POLL_SECONDS, (double)view->node_count / NODES_A_SECOND);
}

bool roster_check(struct roster *roster, struct error *error)
{
    pthread_mutex_lock(&roster->alarm.mutex);
    *error = roster->problem;
    double age = clock_now() - roster->read_at - poll_seconds(roster->view);
    pthread_mutex_unlock(&roster->alarm.mutex);
    return !error->code && (age < STALE_SECONDS || fail(error, ERROR_UNAVAILABLE,
                                                        "etcd has not answered for %.0f s", age));
}

/* NULL on failure. */
static struct view *read_whole(struct roster *roster, int64_t *revision, int64_t *key_count,
                               struct error *error)
{
    struct arena arena = {0};
    const Etcd__RangeResponse *range =
        etcd_range(roster->etcd, roster->prefix.text, 0, &arena, error);
    struct view *view =
        range ? view_parse(roster->prefix.text, range, roster->access, error) : NULL;
    if (view && revision) {
        *revision = range->header->revision;
        *key_count = range->count;
    }
    arena_free(&arena);
    return view;
}

static bool check_others_trust(const struct view *view, struct error *error)
{
    for (size_t i = 0; i < view->node_count; i++)
        if (view->nodes[i].distrusts)
            return fail(error, ERROR_MISMATCH,
                        "etcd has been wiped or restored: node %s remembers more than it has",
                        view->nodes[i].name.address);
    return true;
}

static bool found_cluster(struct roster *roster, const struct founding *founding,
                          struct error *error)
{
    char *text = charter_found(roster->settings, founding->vacancy, founding->imported);
    bool ok = (text || fail_no_memory(error)) &&
              etcd_write(roster->etcd,
                         (struct etcd_write){key_of(roster, "", "cluster").text, text, ""}, error);
    if (ok)
        log_info("founded the cluster '%s' in etcd, with %u shards and %u standbys for each",
                 roster->settings->cluster_name, roster->settings->shards,
                 roster->settings->standbys);
    free(text);
    return ok || error->code == ERROR_CONFLICT;
}

bool roster_join(struct roster *roster, const struct founding *founding, struct error *error)
{
    double began = clock_now();
    struct view *view = read_whole(roster, NULL, NULL, error);
    if (view && !view->charter.id && !view->stranger_count && founding) {
        view_release(view);
        view =
            found_cluster(roster, founding, error) ? read_whole(roster, NULL, NULL, error) : NULL;
    }
    if (view && !view->charter.id)
        error_set(error, view->stranger_count ? ERROR_MISMATCH : ERROR_NOT_FOUND,
                  view->stranger_count ? "etcd has lost the map of a cluster whose nodes are still "
                                         "running; run `paramctl rebuild`"
                                       : "etcd has no map of this cluster");
    if (!view || !view->charter.id || !check_others_trust(view, error)) {
        view_release(view);
        return false;
    }
    roster->view = view;
    roster->read_at = began;
    return true;
}

/* `swapped` is from before the reading began. */
static bool has_gone_back(const struct view *known, const struct view *read, uint32_t swapped_shard,
                          uint64_t swapped)
{
    if (read->charter.id != known->charter.id || read->charter.version < known->charter.version ||
        read->charter.map.epoch < known->charter.map.epoch ||
        (read->charter.version == known->charter.version &&
         strcmp(read->charter.text, known->charter.text) != 0))
        return true;
    for (uint32_t shard = 0;
         shard < known->charter.shard_count && shard < read->charter.shard_count; shard++) {
        const struct shard_entry *before = &known->entries[shard], *now = &read->entries[shard];
        if (now->version < before->version || (shard == swapped_shard && now->version < swapped) ||
            (now->version && now->version == before->version &&
             strcmp(now->text, before->text) != 0))
            return true;
    }
    return false;
}

static bool is_as_written(struct roster *roster, const struct node_record *listed)
{
    char *text = record_format(listed, roster->access);
    bool is_same = text && strcmp(text, roster->alive.written) == 0;
    free(text);
    return is_same;
}

/*
 * Another process with this address, or an operator, may have changed the record. So may a write of
 * this node's that timed out, and landed after a later one.
 */
static void check_own_record(struct roster *roster, const struct view *view,
                             const struct node_record *own)
{
    const struct node_record *listed = view_node(view, own->name.address);
    bool is_alive = listed && listed->role != NODE_DOWN;
    if (!roster->alive.written || (is_alive && is_as_written(roster, listed)))
        return;
    if (is_alive && listed->process != own->process) {
        if (clock_now() >= roster->rival_until)
            log_error("another node says that its address is %s too", own->name.address);
        roster->rival_until = clock_now() + 2 * ALIVE_SECONDS;
    }
    free(roster->alive.written);
    roster->alive.written = NULL;
}

static bool take_view(struct roster *roster, struct error *error)
{
    pthread_mutex_lock(&roster->alarm.mutex);
    uint32_t swapped_shard = roster->swapped_shard;
    uint64_t swapped = roster->swapped.version;
    struct node_record own = roster->record;
    pthread_mutex_unlock(&roster->alarm.mutex);
    struct view *view = read_whole(roster, &roster->revision, &roster->key_count, error);
    if (!view)
        return false;
    bool distrusts = has_gone_back(roster->view, view, swapped_shard, swapped);
    roster->verdict.code = ERROR_NONE;
    if (distrusts)
        error_set(&roster->verdict, ERROR_MISMATCH,
                  "etcd has been wiped or restored: this node remembers more than it has");
    bool is_trusted = !distrusts && check_others_trust(view, &roster->verdict);
    if (view->charter.id == own.cluster_id)
        check_own_record(roster, view, &own);
    if (is_trusted && view->stranger_count > roster->view->stranger_count)
        log_warning(
            "nodes such as %s are ignored, since they do not prove one of this node's admin tokens",
            view->stranger);
    pthread_mutex_lock(&roster->alarm.mutex);
    roster->is_wanted |= roster->record.distrusts != distrusts;
    roster->record.distrusts = distrusts;
    struct view *unused = is_trusted ? roster->view : view;
    roster->view = is_trusted ? view : roster->view;
    pthread_mutex_unlock(&roster->alarm.mutex);
    view_release(unused);
    return true;
}

/* It asks what has changed first, since mostly nothing has. */
static bool read_view(struct roster *roster, struct error *error)
{
    struct auth_config *auth = access_hold(roster->access);
    bool has_new_tokens = roster->access_version != auth->version;
    roster->access_version = auth->version;
    auth_config_release(auth);
    if (has_new_tokens)
        roster->revision = 0;
    bool is_same = false;
    if (roster->revision) {
        struct arena arena = {0};
        const Etcd__RangeResponse *changes =
            etcd_range(roster->etcd, roster->prefix.text, roster->revision + 1, &arena, error);
        bool has_answered = changes;
        is_same = changes && !changes->n_kvs && changes->count == roster->key_count &&
                  changes->header->revision >= roster->revision;
        arena_free(&arena);
        if (!has_answered)
            return false;
    }
    if (!is_same && !take_view(roster, error))
        return false;
    *error = roster->verdict;
    return !error->code;
}

/* It takes over the value. */
static bool keep_key(struct roster *roster, struct lease *lease, struct key key, char *value,
                     struct error *error)
{
    bool is_alive = lease == &roster->alive, ok = value || fail_no_memory(error);
    int64_t before = lease->id;
    if (ok && clock_now() >= lease->due &&
        (ok = etcd_keep_lease(roster->etcd, &lease->id, is_alive ? ALIVE_SECONDS : KNOWN_SECONDS,
                              error)))
        lease->due = clock_now() + (is_alive ? RENEW_SECONDS : RENEW_KNOWN_SECONDS);
    if (ok && (lease->id != before || !lease->written || strcmp(lease->written, value) != 0) &&
        !(ok = etcd_write(roster->etcd, (struct etcd_write){key.text, value, .lease = lease->id},
                          error)))
        lease->due = 0;
    if (ok && (!lease->written || strcmp(lease->written, value) != 0))
        roster_look_soon(roster);
    free(lease->written);
    lease->written = ok ? value : NULL;
    if (!ok)
        free(value);
    return ok;
}

static bool keep_record(struct roster *roster, struct error *error)
{
    pthread_mutex_lock(&roster->alarm.mutex);
    struct node_record record = roster->record;
    pthread_mutex_unlock(&roster->alarm.mutex);
    record.has_rival = clock_now() < roster->rival_until;
    struct node_record lasting = {.cluster_id = record.cluster_id, .shard = NO_SHARD};
    memcpy(lasting.name.address, record.name.address, sizeof(address_text));
    memcpy(lasting.zone, record.zone, sizeof lasting.zone);
    int64_t before = roster->alive.id;
    if (!keep_key(roster, &roster->alive, key_of(roster, "alive/", record.name.address),
                  record_format(&record, roster->access), error))
        return false;
    if (roster->alive.id != before) { /* etcd may have lost the other too */
        free(roster->known.written);
        roster->known = (struct lease){roster->known.id};
    }
    return keep_key(roster, &roster->known, key_of(roster, "known/", record.name.address),
                    record_format(&lasting, roster->access), error);
}

static void note_reading(struct roster *roster, double began, const struct error *problem)
{
    pthread_mutex_lock(&roster->alarm.mutex);
    roster->problem = problem ? *problem : (struct error){0};
    roster->read_at = problem ? roster->read_at : began;
    pthread_mutex_unlock(&roster->alarm.mutex);
    roster->on_change(roster->context);
}

static void *keep_reading(void *argument)
{
    struct roster *roster = argument;
    struct alarm *alarm = &roster->alarm;
    pthread_setname_np(pthread_self(), "paramd-roster");
    while (!alarm->stopped) {
        struct error error;
        /* A failover may be waiting for the reading, so that comes first. */
        double began = clock_now();
        note_reading(roster, began, read_view(roster, &error) ? NULL : &error);
        if (!keep_record(roster, &error))
            log_debug("%s", error.message);
        pthread_mutex_lock(&alarm->mutex);
        double due =
            fmin(began + poll_seconds(roster->view), fmax(roster->alive.due, began + POLL_SECONDS));
        while (!alarm->stopped && !roster->is_wanted && clock_now() < due)
            clock_cond_wait(&alarm->changed, &alarm->mutex, due);
        roster->is_wanted = false;
        pthread_mutex_unlock(&alarm->mutex);
    }
    return NULL;
}

bool roster_start(struct roster *roster, const struct node_record *record,
                  void (*on_change)(void *), void *context)
{
    roster->record = *record;
    roster->on_change = on_change;
    roster->context = context;
    return roster->has_thread = pthread_create(&roster->thread, NULL, keep_reading, roster) == 0;
}

void roster_close(struct roster *roster, bool for_good)
{
    if (!roster)
        return;
    alarm_stop(&roster->alarm);
    if (roster->has_thread)
        pthread_join(roster->thread, NULL);
    struct error error;
    const char *address = roster->record.name.address;
    if (roster->alive.written &&
        etcd_write(roster->etcd,
                   (struct etcd_write){key_of(roster, "alive/", address).text,
                                       .expected = roster->alive.written},
                   &error) &&
        for_good)
        roster_forget(roster, address, &error);
    free(roster->alive.written);
    free(roster->known.written);
    view_release(roster->view);
    etcd_close(roster->etcd);
    free(roster);
}

void roster_look_soon(struct roster *roster)
{
    pthread_mutex_lock(&roster->alarm.mutex);
    roster->is_wanted = true;
    pthread_cond_broadcast(&roster->alarm.changed);
    pthread_mutex_unlock(&roster->alarm.mutex);
}

void roster_publish(struct roster *roster, const struct node_record *record)
{
    pthread_mutex_lock(&roster->alarm.mutex);
    struct node_record *own = &roster->record;
    bool is_new = own->name.id != record->name.id || own->role != record->role ||
                  own->shard != record->shard || own->unused_save != record->unused_save ||
                  own->is_busy != record->is_busy || own->is_draining != record->is_draining;
    bool distrusts = own->distrusts;
    *own = *record;
    own->distrusts = distrusts;
    pthread_mutex_unlock(&roster->alarm.mutex);
    if (is_new)
        roster_look_soon(roster);
}

bool roster_swap(struct roster *roster, uint32_t shard, const struct shard_entry *present,
                 struct shard_entry *next, struct error *error)
{
    struct view *view = roster_view(roster);
    if (next->version <= present->version)
        next->version = present->version + 1;
    bool ok = roster_check(roster, error) && entry_format(next, view->charter.id, error);
    view_release(view);
    if (!ok)
        return false;
    ok = etcd_write(roster->etcd,
                    (struct etcd_write){shard_key(roster, shard).text, next->text, present->text},
                    error);
    pthread_mutex_lock(&roster->alarm.mutex);
    if (ok && entry_lists(next, roster->record.name.id)) {
        roster->swapped = *next;
        roster->swapped_shard = shard;
    }
    pthread_mutex_unlock(&roster->alarm.mutex);
    roster_look_soon(roster);
    return ok;
}

static bool is_same_charter(const struct charter *one, const struct charter *other)
{
    return one->standbys == other->standbys && one->map.epoch == other->map.epoch &&
           one->wanted == other->wanted && one->rate == other->rate &&
           one->attempt == other->attempt &&
           memcmp(one->recovered, other->recovered, sizeof one->recovered) == 0 &&
           memcmp(one->lives, other->lives, sizeof one->lives) == 0;
}

/* Sets *is_changed if it has written, or tried to. */
static bool edit_charter(struct roster *roster, const struct charter *present,
                         charter_edit_fn *edit, void *context, bool *is_changed,
                         struct error *error)
{
    struct charter draft = *present;
    bool ok = edit(&draft, context, error);
    if (!(*is_changed = ok && !is_same_charter(&draft, present)))
        return ok;
    char *text = charter_format(&draft);
    ok = (text || fail_no_memory(error)) &&
         etcd_write(roster->etcd,
                    (struct etcd_write){key_of(roster, "", "cluster").text, text, present->text},
                    error);
    free(text);
    return ok;
}

/* The view at hand will do if the swap is made, which spares a switch one reading. */
bool roster_edit_charter(struct roster *roster, charter_edit_fn *edit, void *context,
                         struct error *error)
{
    if (!roster_check(roster, error))
        return false;
    struct view *known = roster_view(roster);
    bool is_changed, ok = edit_charter(roster, &known->charter, edit, context, &is_changed, error);
    for (bool again = !is_changed || (!ok && error->code == ERROR_CONFLICT); again;) {
        struct view *read = read_whole(roster, NULL, NULL, error);
        is_changed = false;
        ok = read &&
             (!has_gone_back(known, read, 0, 0) ||
              fail(error, ERROR_MISMATCH, "etcd has been wiped or restored")) &&
             edit_charter(roster, &read->charter, edit, context, &is_changed, error);
        again = !ok && is_changed && error->code == ERROR_CONFLICT;
        view_release(read);
    }
    view_release(known);
    roster_look_soon(roster);
    return ok;
}

static bool clear_attempt(struct charter *draft, void *context, struct error *error)
{
    (void)error;
    uint64_t attempt = *(const uint64_t *)context;
    if (!attempt || draft->attempt == attempt)
        draft->attempt = 0;
    return true;
}

bool roster_end_attempt(struct roster *roster, uint64_t attempt, struct error *error)
{
    return roster_edit_charter(roster, clear_attempt, &attempt, error);
}

bool roster_forget(struct roster *roster, const char *address, struct error *error)
{
    bool ok = etcd_write(roster->etcd, (struct etcd_write){key_of(roster, "known/", address).text},
                         error);
    roster_look_soon(roster);
    return ok;
}

/* A charter goes back before its entries, since those are read by its id. */
static bool put_back(struct roster *roster, const struct view *known, const struct view *read,
                     bool *is_done, struct error *error)
{
    const struct charter *own = &known->charter, *there = &read->charter;
    for (size_t i = 0; there->id != own->id && i < read->node_count; i++)
        if (read->nodes[i].role != NODE_DOWN)
            return fail(error, ERROR_MISMATCH,
                        "a new cluster has been founded in etcd; stop its node %s first",
                        read->nodes[i].name.address);
    if (there->id != own->id || there->version < own->version)
        return etcd_write(
            roster->etcd,
            (struct etcd_write){key_of(roster, "", "cluster").text, own->text, there->text}, error);
    for (uint32_t shard = 0; shard < own->shard_count && shard < there->shard_count; shard++) {
        struct shard_entry entry;
        roster_entry(roster, shard, &entry);
        if (entry.version > read->entries[shard].version &&
            !etcd_write(roster->etcd,
                        (struct etcd_write){shard_key(roster, shard).text, entry.text,
                                            read->entries[shard].text},
                        error))
            return false;
    }
    return *is_done = true;
}

bool roster_rebuild(struct roster *roster, struct error *error)
{
    struct view *known = roster_view(roster);
    bool ok = true;
    for (bool is_done = false; ok && !is_done;) { /* other nodes are doing the same */
        struct view *read = read_whole(roster, NULL, NULL, error);
        ok = read &&
             (put_back(roster, known, read, &is_done, error) || error->code == ERROR_CONFLICT);
        view_release(read);
    }
    view_release(known);
    roster_look_soon(roster);
    return ok;
}
