#include "client/cli/interruption.h"

#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>

/* Atomic, since the handler may run on one of the library's threads. */
static atomic_int last_signal;
static atomic_bool pending;

static void note(int number)
{
    last_signal = number;
    pending = true;
}

void interruption_handle(void (*handler)(int number))
{
    static const int numbers[] = {SIGHUP, SIGINT, SIGTERM};
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
        if (signal(numbers[i], handler) == SIG_IGN)
            signal(numbers[i], SIG_IGN);
}

void interruption_catch(void)
{
    interruption_handle(note);
}

void interruption_acknowledge(void)
{
    pending = false;
}

bool interruption_came(void *unused)
{
    (void)unused;
    return pending;
}

bool interruption_check(struct error *error)
{
    return !pending || fail(error, ERROR_CANCELLED, "it was interrupted");
}

void interruption_pass_on(void)
{
    if (!last_signal)
        return;
    signal(last_signal, SIG_DFL);
    raise(last_signal);
}
