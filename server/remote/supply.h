/* Every shard's part of a round: its files of the uploads that shard 0 has announced. */
#ifndef REMOTE_SUPPLY_H
#define REMOTE_SUPPLY_H

#include "server/remote/round.h"

/* Links what it is to upload into the outbox, where `keep` cannot take it away, and drops the rest.
 */
bool supply_hold(struct round *round, struct error *error);

/* Uploads its files of one announced checkpoint: the newest, of the area that has waited longest.
 */
bool supply_upload(struct round *round, struct error *error);

/* For shard 0: whether that file will never come, since all who might have it lack it. */
bool supply_is_hopeless(const struct round *round, const struct survey_area *area,
                        const struct checkpoint_entry *upload, struct offsite_file file);

/* A file appears at `to` whole or not at all. `upload` is the directory for its temporary name. */
bool supply_put_whole(struct round *round, const char *from, struct path upload, struct path to,
                      struct error *error);

/* Makes an empty file. */
bool supply_put_mark(struct round *round, struct path to, struct error *error);

/* In the outbox of the shard 0 that announced it: the manifest of an upload. */
struct path supply_held_manifest(const struct site *site, const struct checkpoint_entry *upload);

#endif
