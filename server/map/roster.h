/*
 * A node's dealings with etcd. One thread keeps its record there, and keeps reading the view. Any
 * thread may call any function.
 *
 * It polls, since a watch can stay silent or lose events. Whoever has reason to expect a change has
 * it look at once. A view that has less than an earlier one is taken as etcd being down.
 */
#ifndef MAP_ROSTER_H
#define MAP_ROSTER_H

#include "server/map/view.h"

struct roster;

/* NULL if memory has run out. */
struct roster *roster_open(const struct settings *settings, struct access *access);

/* What a node that finds no cluster founds. */
struct founding {
    enum vacancy vacancy;
    const address_text *imported;
};

/* One try at reading the view, before the thread starts. */
bool roster_join(struct roster *roster, const struct founding *founding, struct error *error);

/* `on_change` is called on its thread after each reading. */
bool roster_start(struct roster *roster, const struct node_record *record,
                  void (*on_change)(void *), void *context);

/* It takes the node off the list of the living, and with `for_good` off that of the known. */
void roster_close(struct roster *roster, bool for_good);

void roster_publish(struct roster *roster, const struct node_record *record);
void roster_look_soon(struct roster *roster);

/* The latest that could be trusted. Release it. */
struct view *roster_view(struct roster *roster);

/* That view's, or a later one from this node's own swap. All zeros for a shard that it lacks. */
void roster_entry(struct roster *roster, uint32_t shard, struct shard_entry *entry);

/* When the latest reading that could be trusted began. */
double roster_read_at(struct roster *roster);

/* Fails unless the latest reading, a moment ago, could be trusted. */
bool roster_check(struct roster *roster, struct error *error);

/*
 * `next` begins as a copy of `present`, and gets its text, and a higher version unless it has one.
 * After a failure, the swap may be made all the same, for as long as the entry is `present`.
 */
bool roster_swap(struct roster *roster, uint32_t shard, const struct shard_entry *present,
                 struct shard_entry *next, struct error *error);

/* It may be called several times, each with the latest charter. */
typedef bool charter_edit_fn(struct charter *draft, void *context, struct error *error);

/* On success the charter is, or a moment ago was, as `edit` left it. Else it may come to be so. */
bool roster_edit_charter(struct roster *roster, charter_edit_fn *edit, void *context,
                         struct error *error);

/* After this, that attempt has switched or never will. 0 stands for any. */
bool roster_end_attempt(struct roster *roster, uint64_t attempt, struct error *error);

bool roster_forget(struct roster *roster, const char *address, struct error *error);

/* Puts back whatever this node remembers and etcd lacks. */
bool roster_rebuild(struct roster *roster, struct error *error);

#endif
