/*
 * A client of etcd. Each call blocks for a short time, and a member that fails it is passed over
 * for the next. Any thread may call any function.
 */
#ifndef MAP_ETCD_H
#define MAP_ETCD_H

#include "server/config/settings.h"
#include "server/map/etcd.pb-c.h"

/* Reads the files, and calls nobody. */
bool etcd_check(const struct etcd_settings *settings, struct error *error);

/* The settings must outlive it. NULL if memory has run out. */
struct etcd *etcd_open(const struct etcd_settings *settings);
void etcd_close(struct etcd *etcd);

/*
 * The keys that begin with `prefix`, in order and in the arena. With `changed_since`, only the
 * names of those that were written at that revision or later. ERROR_FORBIDDEN if etcd refuses this
 * node.
 */
const Etcd__RangeResponse *etcd_range(struct etcd *etcd, const char *prefix, int64_t changed_since,
                                      struct arena *arena, struct error *error);

struct etcd_write {
    const char *key;
    const char *value;    /* NULL deletes it */
    const char *expected; /* if set, the value that it must have, or "" for none */
    int64_t lease;
};

/* ERROR_CONFLICT if it had another value. After any other failure it may still be made, any time.
 */
bool etcd_write(struct etcd *etcd, struct etcd_write write, struct error *error);

/* Renews the lease, or if it is 0 or has run out, gets a new one. */
bool etcd_keep_lease(struct etcd *etcd, int64_t *lease, int seconds, struct error *error);

#endif
