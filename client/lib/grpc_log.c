/* The library never prints, so it silences gRPC, unless the program may be using the same copy. */
#include "config.h"

#include <grpc/support/log.h>
#include <stdlib.h>

#ifdef PRIVATE_GRPC
static void discard(gpr_log_func_args *line)
{
    (void)line;
}

__attribute__((constructor)) static void silence_grpc(void)
{
    if (!getenv("GRPC_VERBOSITY"))
        gpr_set_log_function(discard);
}
#endif
