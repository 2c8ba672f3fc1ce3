#include "client/cli/interruption.h"

#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>

/* Atomic, since the handler may run on one of the library's threads. */
static atomic_int last_signal;

static void note(int number)
{
    last_signal = number;
}

void interruption_catch(void)
{
    static const int numbers[] = {SIGHUP, SIGINT, SIGTERM};
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
        if (signal(numbers[i], note) == SIG_IGN) /* as under nohup */
            signal(numbers[i], SIG_IGN);
}

bool interruption_came(void *unused)
{
    (void)unused;
    return last_signal;
}

bool interruption_check(struct error *error)
{
    return !last_signal || fail(error, ERROR_CANCELLED, "it was interrupted");
}

void interruption_pass_on(void)
{
    if (!last_signal)
        return;
    signal(last_signal, SIG_DFL);
    raise(last_signal);
}
