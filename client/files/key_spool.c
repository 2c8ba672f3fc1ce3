/* A merge sort: the scan is written as sorted runs, and their merge is appended after them. */
#include "client/files/key_spool.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

enum { RUN_KEYS = 1 << 20, WINDOW_KEYS = 512, MOST_SCANS = 5 };

#define SPOOL_NAME "a temporary file of keys"

/* The part of a run that is still to be merged. */
struct run {
    struct key_list unread;
    size_t at, count; /* in the window */
    int64_t window[WINDOW_KEYS];
};

static bool create_file(struct key_spool *spool, struct error *error)
{
    const char *directory = spool->beside ? spool->beside : getenv("TMPDIR");
    if (!directory || !*directory)
        directory = P_tmpdir;
    const char *slash = strrchr(directory, '/');
    size_t length = !spool->beside ? strlen(directory)
                    : slash        ? (size_t)(slash + 1 - directory)
                                   : 0;
    char path[PATH_MAX + 32];
    snprintf(path, sizeof path, "%.*s%s.paramd-XXXXXX", (int)length, directory,
             spool->beside ? "" : "/");
    int fd = mkostemp(path, O_CLOEXEC);
    if (fd < 0)
        return fail_file(error, "write", path);
    unlink(path);
    spool->file = fdopen(fd, "w");
    if (!spool->file)
        close(fd);
    return spool->file || fail_no_memory(error);
}

static bool append(struct key_spool *spool, const int64_t *keys, size_t count, struct error *error)
{
    spool->count += count;
    return (fwrite(keys, sizeof *keys, count, spool->file) == count && fflush(spool->file) == 0) ||
           fail_file(error, "write", SPOOL_NAME);
}

bool key_spool_take(const struct key_spool *spool, struct key_list *list, int64_t *keys,
                    size_t capacity, size_t *count, struct error *error)
{
    *count = list->count < capacity ? list->count : capacity;
    size_t bytes = *count * sizeof *keys;
    off_t offset = (off_t)(list->first * sizeof *keys);
    *list = (struct key_list){list->first + *count, list->count - *count};
    errno = EIO; /* for a short read */
    return pread(fileno(spool->file), keys, bytes, offset) == (ssize_t)bytes ||
           fail_file(error, "read", SPOOL_NAME);
}

static int compare_keys(const void *a, const void *b)
{
    int64_t left = *(const int64_t *)a, right = *(const int64_t *)b;
    return (left > right) - (left < right);
}

/* Every run but the last has RUN_KEYS. */
static bool write_runs(struct key_spool *spool, struct file_task *task,
                       const paramd_variable *variable, struct error *error)
{
    int64_t *keys = calloc(RUN_KEYS, sizeof *keys);
    if (!keys)
        return fail_no_memory(error);
    uint64_t cursor = 0;
    size_t used = 0;
    bool ok;
    do {
        size_t count = 0;
        ok = task_goes_on(task, error) &&
             task_succeeded(task,
                            paramd_scan(task->client, variable, &cursor, keys + used,
                                        RUN_KEYS - used, &count, &task->problem),
                            error);
        used += count;
        if (ok && (used == RUN_KEYS || !cursor)) {
            qsort(keys, used, sizeof *keys, compare_keys);
            ok = append(spool, keys, used, error);
            used = 0;
        }
        task_advance(task, 0);
    } while (ok && cursor);
    free(keys);
    return ok;
}

static int64_t next_key(const struct run *run)
{
    return run->window[run->at];
}

/* The heap has the run with the least next key first. */
static void sift_down(struct run **heap, size_t count, size_t at)
{
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && next_key(heap[child + 1]) < next_key(heap[child]);
        if (next_key(heap[at]) <= next_key(heap[child]))
            return;
        struct run *lesser = heap[child];
        heap[child] = heap[at];
        heap[at] = lesser;
    }
}

static bool refill(const struct key_spool *spool, struct run *run, struct error *error)
{
    run->at = 0;
    return key_spool_take(spool, &run->unread, run->window, WINDOW_KEYS, &run->count, error);
}

static bool drain(struct key_spool *spool, struct run **heap, size_t count, struct error *error)
{
    int64_t merged[WINDOW_KEYS];
    size_t used = 0;
    while (count) {
        struct run *least = heap[0];
        if (!used || merged[used - 1] != next_key(least)) {
            if (used == WINDOW_KEYS && !append(spool, merged, used, error))
                return false;
            used %= WINDOW_KEYS;
            merged[used++] = next_key(least);
        }
        if (++least->at == least->count && !refill(spool, least, error))
            return false;
        if (!least->count)
            heap[0] = heap[--count];
        sift_down(heap, count, 0);
    }
    return append(spool, merged, used, error);
}

static bool merge_runs(struct key_spool *spool, struct key_list all, struct error *error)
{
    size_t count = (all.count + RUN_KEYS - 1) / RUN_KEYS;
    if (!count)
        return true;
    struct run *runs = calloc(count, sizeof *runs);
    struct run **heap = calloc(count, sizeof(struct run *));
    bool ok = (runs && heap) || fail_no_memory(error);
    for (size_t i = count; ok && i--;) {
        uint64_t before = (uint64_t)i * RUN_KEYS;
        runs[i].unread =
            (struct key_list){all.first + before, i + 1 < count ? RUN_KEYS : all.count - before};
        heap[i] = &runs[i];
        ok = refill(spool, heap[i], error);
        sift_down(heap, count, i);
    }
    ok = ok && drain(spool, heap, count, error);
    free(heap);
    free(runs);
    return ok;
}

bool key_spool_scan(struct key_spool *spool, struct file_task *task,
                    const paramd_variable *variable, struct key_list *list, struct error *error)
{
    task_begin_phase(task, "scanning", 0);
    if (!spool->file && !create_file(spool, error))
        return false;
    /* A scan is aborted when rows change their shard. It begins again, after the runs so far. */
    uint64_t runs_start = spool->count;
    for (int scans = 1; !write_runs(spool, task, variable, error); scans++) {
        if (error->code != ERROR_ABORTED || scans == MOST_SCANS)
            return false;
        runs_start = spool->count;
    }
    list->first = spool->count;
    bool ok = merge_runs(spool, (struct key_list){runs_start, spool->count - runs_start}, error);
    list->count = spool->count - list->first;
    return ok;
}

void key_spool_close(struct key_spool *spool)
{
    if (spool->file)
        fclose(spool->file);
}
