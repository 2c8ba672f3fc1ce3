/* What the daemon uses of the library, beyond its public functions. */
#ifndef LIB_CHECKPOINT_H
#define LIB_CHECKPOINT_H

#include <paramd.h>

/* As paramd_save, for a checkpoint that later timed ones push out. */
enum paramd_code checkpoint_save_timed(paramd_client *client, const char *name,
                                       struct paramd_error *error);

#endif
