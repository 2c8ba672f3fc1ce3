#include "tests/fuzz/fuzz.h"

#include <float.h>
#include <glob.h>
#include <limits.h>
#include <math.h>

enum { SEED_FILE_BYTES = 1 << 16 };

int LLVMFuzzerInitialize(int *argc, char ***argv);

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc;
    (void)argv;
    stderr = fopen("/dev/null", "w"); /* for the shards' log; libFuzzer has kept the real one */
    set_up();
    return 0;
}

void add_seed(const void *bytes, size_t size)
{
    static unsigned count;
    const char *directory = getenv("FUZZ_SEEDS");
    if (!directory)
        return;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/seed-%u", directory, count++);
    FILE *file = fopen(path, "wb");
    require(file && fwrite(bytes, 1, size, file) == size && fclose(file) == 0);
}

void add_seed_files(const char *pattern)
{
    glob_t found;
    require(glob(pattern, 0, NULL, &found) == 0);
    for (char **path = found.gl_pathv; *path; path++) {
        static char bytes[SEED_FILE_BYTES];
        FILE *file = fopen(*path, "rb");
        require(file);
        add_seed(bytes, fread(bytes, 1, sizeof bytes, file));
        require(feof(file) && fclose(file) == 0);
    }
    globfree(&found);
}

size_t pick(size_t count)
{
    return (size_t)random() % count;
}

/* Limits and overflows lie next to powers of two. */
int64_t mutate_integer(int64_t value)
{
    uint64_t nudge = (uint64_t)pick(3) - 1;
    switch (pick(6)) {
    case 0:
        return (int64_t)((UINT64_C(1) << pick(64)) + nudge);
    case 1:
        return (int64_t)(nudge - (UINT64_C(1) << pick(64)));
    case 2:
        return (int64_t)((uint64_t)value + nudge);
    case 3:
        LLVMFuzzerMutate((uint8_t *)&value, sizeof value, sizeof value);
        return value;
    default:
        return (int64_t)pick(10) - 1;
    }
}

double mutate_real(double value)
{
    static const double edges[] = {0,       -0.0,    1e-3,    0.5,     0.999,    1,  65504,
                                   FLT_MIN, FLT_MAX, DBL_MIN, DBL_MAX, INFINITY, NAN};
    switch (pick(4)) {
    case 0:
        return (double)mutate_integer(0);
    case 1:
        return -value;
    default:
        return edges[pick(sizeof edges / sizeof *edges)];
    }
}
