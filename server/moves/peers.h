/* How a primary calls the others about a move: as any client does, with an admin's token. */
#ifndef MOVES_PEERS_H
#define MOVES_PEERS_H

#include "client/lib/api/client.h"
#include "server/moves/site.h"

/* For a primary that answers at all, though it may be dropping a standby first. */
double peers_patience(const struct move_site *site);

/* NULL on failure. */
paramd_client *peers_connect(const struct move_site *site, bool (*interrupted)(void *),
                             void *context, struct error *error);

/* Its messages are sent again if their stream breaks. NULL if memory has run out. */
struct call *peers_call(paramd_client *client, double seconds);

/* Of a call that is done. */
bool peers_check(const struct call *call, struct error *error);

#endif
