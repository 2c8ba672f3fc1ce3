#include "client/lib/transport/threads.h"

sigset_t signals_block(void)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    return before;
}

void signals_restore(const sigset_t *before)
{
    pthread_sigmask(SIG_SETMASK, before, NULL);
}

bool thread_start(pthread_t *thread, void *(*run)(void *), void *argument, struct error *error)
{
    sigset_t before = signals_block();
    bool started = pthread_create(thread, NULL, run, argument) == 0;
    signals_restore(&before);
    return started || fail(error, ERROR_EXHAUSTED, "cannot start a thread");
}

/* The transport's threads are gone in a child, and any of its locks or ours may be held for good.
 */
static bool forked;

static void note_fork(void)
{
    forked = true;
}

static void register_fork_handler(void)
{
    pthread_atfork(NULL, NULL, note_fork);
}

void watch_for_forks(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_fork_handler);
}

bool check_not_forked(struct error *error)
{
    return !forked ||
           fail(error, ERROR_UNSUPPORTED,
                "this process was forked from one that had connected to paramd, and gRPC does not "
                "survive that; make the call in the parent, or start this process afresh (spawn)");
}
