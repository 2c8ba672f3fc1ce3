#include "server/node/volume.h"

#include <inttypes.h>
#include <stdio.h>

#include "common/random_id.h"
#include "server/base/log.h"
#include "server/checkpoint/files.h"
#include "server/checkpoint/owner.h"

#define VOLUME_FILE "volume-id"

static uint64_t read_volume_id(const struct settings *settings)
{
    size_t bytes;
    char *text = settings->data_dir[0]
                     ? file_read_whole(path_join(settings->data_dir, VOLUME_FILE).text, 64, &bytes,
                                       &(struct error){0})
                     : NULL;
    uint64_t id = text ? strtoull(text, NULL, 16) : 0;
    free(text);
    return id;
}

bool volume_is_marked(const struct settings *settings)
{
    return read_volume_id(settings);
}

uint64_t volume_id(const struct settings *settings)
{
    if (!settings->data_dir[0] || volume_is_marked(settings))
        return read_volume_id(settings);
    uint64_t id = random_id();
    char name[64];
    snprintf(name, sizeof name, ".%" PRIx64, id);
    struct error error;
    bool ok = directory_make(settings->data_dir, &error) &&
              file_replace(settings->data_dir, name, 0, name + 1, strlen(name + 1), &error);
    /* Of nodes that do this together, only the first makes the link. */
    if (ok &&
        !file_link_as(path_join(settings->data_dir, name).text,
                      path_join(settings->data_dir, VOLUME_FILE).text, &error) &&
        !volume_is_marked(settings))
        ok = file_rename(settings->data_dir, name, VOLUME_FILE, &error);
    if (!ok)
        log_warning("%s", error.message);
    file_remove(settings->data_dir, name, &error);
    return read_volume_id(settings);
}

bool volume_check(const struct settings *settings, struct error *error)
{
    if (settings_are_managed(settings))
        return !settings->data_dir[0] ||
               owner_check(settings->data_dir, (struct owner){settings->cluster_name, 0, true},
                           error);
    return !volume_is_marked(settings) ||
           fail(error, ERROR_MISMATCH,
                "%s belongs to a managed cluster, so set etcd; to go back to a static one, "
                "see the operations manual",
                settings->data_dir);
}
