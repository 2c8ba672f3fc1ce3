#include "server/checkpoint/base.h"

#include <stdio.h>
#include <unistd.h>

struct base *base_new(const char *directory, size_t variable_count)
{
    struct base *base = calloc(1, sizeof *base + variable_count * sizeof *base->variables);
    if (base)
        snprintf(base->directory.text, sizeof base->directory.text, "%s", directory);
    return base;
}

static void forget_files(struct base *base)
{
    while (base->file_count)
        json_decref((json_t *)base->files[--base->file_count].saved.checksums);
}

void base_free(struct base *base)
{
    if (base)
        forget_files(base);
    free(base);
}

const struct saved_file *base_add_file(struct base *base, const struct saved_file *saved,
                                       struct file_identity identity)
{
    struct base_file *file = &base->files[base->file_count++];
    snprintf(file->name, sizeof file->name, "%s", saved->name);
    file->saved = (struct saved_file){file->name, saved->bytes, saved->head_checksum,
                                      json_incref((json_t *)saved->checksums)};
    file->identity = identity;
    return &file->saved;
}

/* Links belong to the save that made them, and so are marked, replaced and removed with it. */
static void name_link(char *name, const char *file_name, size_t index)
{
    snprintf(name, NAME_MAX + 1, "%.*s.base-%zu.safetensors", (int)strcspn(file_name, "."),
             file_name, index);
}

/* It looks at the link, since the old name may be given to another file at any moment. */
static bool link_file(struct base *next, const struct base *base, const char *file_name,
                      struct error *error)
{
    const struct base_file *file = &base->files[next->file_count];
    char name[NAME_MAX + 1];
    name_link(name, file_name, next->file_count);
    struct path from = path_join(base->directory.text, file->name);
    struct path to = path_join(next->directory.text, name);
    if (!file_link_as(from.text, to.text, error))
        return false;
    struct saved_file saved = file->saved;
    saved.name = name;
    base_add_file(next, &saved, file->identity);
    return file_is_still(to.text, file->identity) ||
           fail(error, ERROR_DAMAGED, "%s has been altered", from.text);
}

bool base_link(struct base *next, const struct base *base, const char *file_name,
               struct error *error)
{
    bool ok = true;
    while (ok && next->file_count < base->file_count)
        ok = link_file(next, base, file_name, error);
    if (!ok)
        base_unlink(next, &(struct error){0});
    return ok;
}

bool base_unlink(struct base *next, struct error *error)
{
    bool ok = true;
    for (size_t i = 0; i < next->file_count; i++)
        ok &= file_remove(next->directory.text, next->files[i].name, error);
    forget_files(next);
    return ok;
}

bool base_remove_links(const char *directory, const char *file_name, struct error *error)
{
    for (size_t i = 0; i < MAX_CHAIN_FILES; i++) {
        char name[NAME_MAX + 1];
        name_link(name, file_name, i);
        if (access(path_join(directory, name).text, F_OK) == 0 &&
            !file_remove(directory, name, error))
            return false;
    }
    return true;
}

static int compare_serials(const void *a, const void *b)
{
    uint64_t left = ((const struct base_variable *)a)->mark.serial;
    uint64_t right = ((const struct base_variable *)b)->mark.serial;
    return (left > right) - (left < right);
}

const struct base_variable *base_find(const struct base *base, uint64_t serial)
{
    return bsearch(&(struct base_variable){.mark.serial = serial}, base->variables,
                   base->variable_count, sizeof *base->variables, compare_serials);
}

/* MAX_BASES if there is none. */
static size_t index_of(const struct bases *bases, const char *saves)
{
    size_t i = 0;
    while (i < MAX_BASES && (!bases->all[i] || strcmp(bases->all[i]->saves.text, saves) != 0))
        i++;
    return i;
}

struct base *bases_take(struct bases *bases, const char *saves)
{
    size_t i = index_of(bases, saves);
    if (i == MAX_BASES)
        return NULL;
    struct base *base = bases->all[i];
    memmove(bases->all + i, bases->all + i + 1, (MAX_BASES - 1 - i) * sizeof *bases->all);
    bases->all[MAX_BASES - 1] = NULL;
    if (base->is_committed)
        return base;
    base_free(base);
    return NULL;
}

void bases_keep(struct bases *bases, const char *saves, struct base *base)
{
    snprintf(base->saves.text, sizeof base->saves.text, "%s", saves);
    qsort(base->variables, base->variable_count, sizeof *base->variables, compare_serials);
    base_free(bases->all[MAX_BASES - 1]);
    memmove(bases->all + 1, bases->all, (MAX_BASES - 1) * sizeof *bases->all);
    bases->all[0] = base;
}

/* The first version means that some shard could not read a chain. */
void bases_commit(struct bases *bases, const char *saves, const struct manifest *manifest)
{
    size_t i = index_of(bases, saves);
    if (i < MAX_BASES)
        bases->all[i]->is_committed = manifest->version > CHECKPOINT_FIRST_VERSION;
}

void bases_free(struct bases *bases)
{
    for (size_t i = 0; i < MAX_BASES; i++)
        base_free(bases->all[i]);
    *bases = (struct bases){0};
}
