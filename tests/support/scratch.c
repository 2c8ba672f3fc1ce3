#include "tests/support/scratch.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/support/process.h"

enum { OPEN_DIRECTORIES = 8 };

char *scratch_make(const char *parent)
{
    if (!parent && !(parent = getenv("TMPDIR")))
        parent = P_tmpdir;
    char *path;
    if (asprintf(&path, "%s/paramd-XXXXXX", parent) < 0 || !mkdtemp(path))
        die("cannot make a directory in %s", parent);
    return path;
}

static int remove_below_top(const char *path, const struct stat *facts, int kind, struct FTW *place)
{
    (void)facts;
    (void)kind;
    return place->level ? remove(path) : 0;
}

void scratch_empty(const char *path)
{
    if (nftw(path, remove_below_top, OPEN_DIRECTORIES, FTW_DEPTH | FTW_PHYS) != 0)
        die("cannot empty %s", path);
}

void scratch_remove(char *path)
{
    scratch_empty(path);
    rmdir(path);
    free(path);
}
