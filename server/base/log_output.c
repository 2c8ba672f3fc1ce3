#include "server/base/log_output.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/clock.h"

enum { QUEUE_BYTES = 256 << 10 };

static const double LINE_PATIENCE_SECONDS = 0.05;
static const double FLUSH_PATIENCE_SECONDS = 3;

static struct {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    bool has_thread;
    bool is_behind; /* somebody has waited in vain, so nobody waits until the queue is empty */
    size_t length;
    char text[QUEUE_BYTES];
} queue = {PTHREAD_MUTEX_INITIALIZER};

/* Gives how much of it is done with. One line at a time, since other shards may share a pipe. */
static size_t write_line(const char *text, size_t length)
{
    size_t line = (size_t)((const char *)memchr(text, '\n', length) - text) + 1;
    ssize_t written = write(STDERR_FILENO, text, line);
    if (written < 0 && errno == EAGAIN)
        return poll(&(struct pollfd){STDERR_FILENO, POLLOUT}, 1, -1) < 0 ? line : 0;
    return written < 0 ? line : (size_t)written;
}

/* Others only append, so it reads the front of the queue without the mutex. */
static void *write_lines(void *unused)
{
    pthread_mutex_lock(&queue.mutex);
    for (;;) {
        while (!queue.length)
            pthread_cond_wait(&queue.changed, &queue.mutex);
        size_t length = queue.length;
        pthread_mutex_unlock(&queue.mutex);
        size_t done = write_line(queue.text, length);
        pthread_mutex_lock(&queue.mutex);
        memmove(queue.text, queue.text + done, queue.length -= done);
        queue.is_behind &= queue.length > 0;
        pthread_cond_broadcast(&queue.changed);
    }
    return unused;
}

void log_output_start(void)
{
    clock_cond_init(&queue.changed);
    sigset_t all, before; /* signals are for the main thread */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    queue.has_thread = pthread_create(&thread, NULL, write_lines, NULL) == 0;
    if (queue.has_thread)
        pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void wait_until_empty(double seconds)
{
    double deadline = clock_now() + seconds;
    while (queue.length && clock_now() < deadline)
        clock_cond_wait(&queue.changed, &queue.mutex, deadline);
    queue.is_behind = queue.length > 0;
}

bool log_output(const char *line)
{
    if (!queue.has_thread)
        return fprintf(stderr, "%s\n", line) > 0;
    size_t length = strlen(line);
    pthread_mutex_lock(&queue.mutex);
    bool fits = queue.length + length < QUEUE_BYTES;
    if (fits) {
        *(char *)mempcpy(queue.text + queue.length, line, length) = '\n';
        queue.length += length + 1;
        pthread_cond_broadcast(&queue.changed);
    }
    if (!queue.is_behind)
        wait_until_empty(LINE_PATIENCE_SECONDS);
    pthread_mutex_unlock(&queue.mutex);
    return fits;
}

void log_flush(void)
{
    pthread_mutex_lock(&queue.mutex);
    wait_until_empty(FLUSH_PATIENCE_SECONDS);
    pthread_mutex_unlock(&queue.mutex);
}
