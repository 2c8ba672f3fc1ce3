#include "client/cli/failure.h"

#include <paramd.h>
#include <stdio.h>
#include <stdlib.h>

const char *failure_name(enum error_code code)
{
    if (code == ERROR_USAGE)
        return "usage";
    if (code == ERROR_UNSAFE)
        return "unsafe";
    if (code == ERROR_DIFFERENT)
        return "different";
    return paramd_code_name((enum paramd_code)code);
}

void *allocated(void *memory)
{
    if (memory)
        return memory;
    fputs("paramctl: out of memory\n", stderr);
    exit(EXIT_FAILURE);
}
