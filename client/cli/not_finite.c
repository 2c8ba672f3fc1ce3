#include "client/cli/not_finite.h"

#include <stdio.h>

#include "client/cli/format.h"

void not_finite_warn(const char *variable, const char *slot, uint64_t count)
{
    if (!count)
        return;
    struct phrase part = {""};
    if (slot && slot[0])
        phrase_append(&part, "the slot '%s' of ", slot);
    fflush(stdout); /* so that the warning comes last */
    fprintf(stderr, "paramctl: warning: %svariable '%s' has %s that %s not finite\n", part.text,
            format_shown(variable).text, format_counted(count, "value").text,
            count == 1 ? "is" : "are");
}
