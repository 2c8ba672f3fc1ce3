/* What the other calls need of alter.c. */
#ifndef LIB_ALTER_H
#define LIB_ALTER_H

#include <paramd.h>

/*
 * For a variable whose shards were seen to have different rules, since one has lost a switch. If
 * they still do, they refuse every client's pushes from now on, until a switch is made on all.
 */
enum paramd_code freeze_if_rules_differ(paramd_client *client, const char *name,
                                        struct paramd_error *error);

#endif
