/* The library never prints, so it silences gRPC, unless the user asks for gRPC's log. */
#include <stdlib.h>

#include "proto/grpc_setup.h"

__attribute__((constructor)) static void silence_grpc(void)
{
    if (!getenv("GRPC_VERBOSITY"))
        rpc_log_silence();
}
