/*
 * Preloaded into every process of a test, it appends the paths of the program and its libraries to
 * the file $COMPAT_WITNESS. That shows which builds really ran.
 */
#include <link.h>
#include <stdio.h>
#include <stdlib.h>

static int write_path(struct dl_phdr_info *object, size_t size, void *log)
{
    (void)size;
    char *path = realpath(*object->dlpi_name ? object->dlpi_name : "/proc/self/exe", NULL);
    if (path)
        fprintf(log, "%s\n", path);
    free(path);
    return 0;
}

/* At the start because a daemon may be killed, and at the end because Python loads late. */
__attribute__((constructor, destructor)) static void write_paths(void)
{
    const char *name = getenv("COMPAT_WITNESS");
    FILE *log = name ? fopen(name, "ae") : NULL;
    if (!log)
        return;
    setlinebuf(log); /* many processes append at once */
    dl_iterate_phdr(write_path, log);
    fclose(log);
}
