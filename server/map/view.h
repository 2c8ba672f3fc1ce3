/*
 * A managed cluster as etcd has it, in JSON under the prefix NAME/:
 *
 *   cluster         the charter
 *   shards/N        a shard's entry. It and the charter change only by compare-and-swap
 *   alive/ADDRESS   what a node says of itself, under a lease of seconds
 *   known/ADDRESS   its zone, under a lease of an hour, so that it shows as down for that long
 *
 * Only entries decide who has the data. The nodes' records merely steer the plan.
 */
#ifndef MAP_VIEW_H
#define MAP_VIEW_H

#include <stdatomic.h>

#include "common/placement.h"
#include "server/config/access.h"
#include "server/map/etcd.pb-c.h"

enum { ENTRY_TEXT_BYTES = 4096, NO_SHARD = -1 };

/* One copy of a shard's state. A node that restarts or is wiped is a new member. */
struct member_name {
    uint64_t id; /* 0 for nobody */
    address_text address;
};

/* What a shard with no primary is waiting for. */
enum vacancy {
    VACANCY_NONE,
    VACANCY_NEW,      /* any spare */
    VACANCY_IMPORT,   /* the node at its address, with the state of a static shard */
    VACANCY_SAVE,     /* a save from before etcd was wiped */
    VACANCY_RECOVERY, /* any spare, which gives up the state for a checkpoint's */
    VACANCY_COUNT
};

struct shard_entry {
    uint64_t version; /* rises with each swap, so that no value ever comes twice */
    uint64_t term, life, failovers;
    enum vacancy vacancy;
    bool is_planned;            /* the last primary stopped serving before this term began */
    struct member_name primary; /* with a vacancy, it has at most an address */
    size_t standby_count;
    struct member_name standbys[LIMIT_LINKS]; /* that are in sync */
    char text[ENTRY_TEXT_BYTES];              /* in etcd, where it may be "" */
};

/* Whether the member has all that the shard has acknowledged. */
bool entry_lists(const struct shard_entry *entry, uint64_t member);

/* Sets its text. */
bool entry_format(struct shard_entry *entry, uint64_t cluster_id, struct error *error);

struct charter {
    uint64_t id; /* 0 if there is no cluster */
    uint64_t version;
    uint32_t shard_count; /* that have entries: those in the map, and those that are being added */
    uint32_t standbys;
    struct cluster_map map;

    /* A move is wanted while the map has another number of shards. */
    uint32_t wanted;
    uint64_t rate;
    uint64_t attempt;  /* that may still switch, or 0. Whoever clears it has undone that */
    uint64_t switched; /* the attempt that made this epoch */

    /* By shard. An entry from another life is of a shard that was removed, or never came to serve.
     */
    uint64_t lives[LIMIT_SHARDS];

    /* By number, for removed shards too: a client may have slept through their loss and a move. */
    uint64_t recovered[LIMIT_SHARDS];
    uint32_t recovered_count; /* after which all are 0 */
    enum vacancy vacancy;     /* of a shard that has no entry yet, and whose life is 0 */
    const char *text;
};

/* For a draft: it gives the shards that it adds new lives, and undoes any attempt. */
void charter_want(struct charter *draft, uint32_t wanted);

/* The same for one shard that is being added, and has been lost. */
void charter_renew(struct charter *draft, uint32_t shard);

/* Numbered as in paramd.proto. */
enum node_role { NODE_DOWN, NODE_SPARE, NODE_SYNCING, NODE_STANDBY, NODE_PRIMARY, NODE_ROLE_COUNT };
extern const char *const node_role_names[NODE_ROLE_COUNT];

struct node_record {
    struct member_name name;
    char zone[LIMIT_ZONE_BYTES + 1];
    uint64_t cluster_id;
    uint64_t process; /* the same for all of its members */
    uint64_t volume;  /* the same for nodes that share a data directory; 0 without one */
    enum node_role role;
    int shard;
    int unused_save;  /* a shard that is being served without a save that this node has */
    int timeout_ms;   /* its failure-timeout */
    bool has_rival;   /* another process has lately claimed its address */
    bool is_busy;     /* a spare that cannot be filled yet */
    bool is_draining; /* or stopping */
    bool distrusts;   /* etcd has less than it remembers, so nobody may go by etcd */
};

/* It never changes. */
struct view {
    atomic_uint references;
    struct arena arena;
    struct charter charter;
    struct shard_entry *entries; /* by shard */
    struct node_record *nodes;   /* by address; only this cluster's */
    size_t node_count;
    uint64_t stamp;        /* of the epoch and the nodes' addresses and shards, and never 0 */
    address_text stranger; /* the first of these */
    size_t stranger_count; /* of live records that are another cluster's, or have no good proof */
};

/* With one reference. NULL on failure. */
struct view *view_parse(const char *prefix, const Etcd__RangeResponse *range, struct access *access,
                        struct error *error);
void view_release(struct view *view);

/* NULL if there is none. */
const struct node_record *view_node(const struct view *view, const char *address);

/* The same, but only while that very member is alive. */
const struct node_record *view_member(const struct view *view, const struct member_name *name);

/* Whether any member that the entry lists is alive. */
bool view_has_copy(const struct view *view, const struct shard_entry *entry);

/* Whether every shard in the map has a primary and its standbys, all alive and staying. */
bool view_is_whole(const struct view *view);

/* A live node whose data directory is not that one, or NULL. */
const struct node_record *view_other_volume(const struct view *view, uint64_t volume);

/* These give text from malloc, or NULL. `imported` has the addresses of a static cluster. */
char *charter_found(const struct settings *settings, enum vacancy vacancy,
                    const address_text *imported);
char *charter_format(const struct charter *draft); /* with the version after its own */
char *record_format(const struct node_record *record, struct access *access);

#endif
