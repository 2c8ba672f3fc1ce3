#include "server/checkpoint/jobs.h"

#include "server/base/log.h"
#include "server/shard/jobs.h"
#include "server/store/name.h"

static json_t *write_job(const struct job_entry *job, enum job_detail detail)
{
    json_t *json = json_pack("{ss sI sI}", "name", job->name, "quota_bytes",
                             (json_int_t)job->quota_bytes, "quota_us", (json_int_t)job->quota_us);
    if (detail >= JOB_ROLLBACKS) {
        json_put(&json, "saved_us", json_integer(job->saved_us));
        json_put(&json, "checkpoint_us", json_integer(job->rollback.checkpoint_us));
        json_put(&json, "restored_us", json_integer(job->rollback.at_us));
    }
    if (detail >= JOB_RESTORES) {
        json_put(&json, "restore", json_hex(job->restore_id));
        json_put(&json, "ordinal", json_integer((json_int_t)job->ordinal));
        json_put(&json, "unfinished", json_boolean(job->state != JOB_OPEN));
    }
    return json;
}

json_t *jobs_to_json(struct shard *shard, enum job_detail detail)
{
    size_t count;
    struct job_entry *all = jobs_copy(&shard->store.jobs, &count);
    json_t *list = all ? json_array() : NULL;
    for (size_t i = 0; all && i < count; i++)
        if (all[i].quota_us || detail > JOB_QUOTAS)
            json_append(&list, write_job(&all[i], detail));
    free(all);
    return list;
}

static bool read_job(struct shard *shard, json_t *json, enum job_detail detail, struct error *error)
{
    const char *name;
    json_t *id = NULL;
    json_int_t numbers[6] = {0};
    int unfinished = 0;
    struct job_entry job = {0};
    if (!json_read(json, error, "{ss sI sI s?I s?I s?I s?o s?b s?I}", "name", &name, "quota_bytes",
                   &numbers[0], "quota_us", &numbers[1], "checkpoint_us", &numbers[2],
                   "restored_us", &numbers[3], "ordinal", &numbers[4], "restore", &id, "unfinished",
                   &unfinished, "saved_us", &numbers[5]))
        return false;
    bool possible = check_job(name, job.name, error);
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
        possible &= numbers[i] >= 0 && numbers[i] <= LIMIT_TIME_US;
    if (!possible)
        return fail(error, ERROR_DAMAGED, "one of its jobs is impossible");
    if (detail >= JOB_ROLLBACKS) {
        job.rollback = (struct rollback){numbers[2], numbers[3]};
        job.saved_us = numbers[5];
    }
    if (detail >= JOB_RESTORES) {
        job.ordinal = (uint64_t)numbers[4];
        job.restore_id = json_hex_value(id);
        job.state = unfinished ? JOB_FAILED : JOB_OPEN;
    }
    return shard_set_quota(shard, job.name, (uint64_t)numbers[0], numbers[1], error) &&
           shard_adopt_job(shard, &job, error);
}

bool jobs_from_json(struct shard *shard, const json_t *list, enum job_detail detail,
                    struct error *error)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!read_job(shard, json_array_get(list, i), detail, error))
            return false;
    return true;
}

/* A value goes with the time at which it was set. */
static bool take_later(json_t **job, const json_t *other, const char *time, const char *value)
{
    if (json_integer_value(json_object_get(other, time)) <=
        json_integer_value(json_object_get(*job, time)))
        return false;
    json_put(job, time, json_incref(json_object_get(other, time)));
    json_put(job, value, json_incref(json_object_get(other, value)));
    return true;
}

bool jobs_merge(json_t **into, const json_t *other)
{
    bool learnt = false;
    for (size_t i = 0; *into && i < json_array_size(other); i++) {
        json_t *job = json_array_get(other, i), *name = json_object_get(job, "name"), *known;
        size_t at = 0;
        while ((known = json_array_get(*into, at)) &&
               !json_equal(json_object_get(known, "name"), name))
            at++;
        json_t *merged = json_copy(known ? known : job);
        learnt |= take_later(&merged, job, "quota_us", "quota_bytes") || !known;
        learnt |= take_later(&merged, job, "restored_us", "checkpoint_us");
        learnt |= take_later(&merged, job, "saved_us", "saved_us");
        json_array_remove(*into, at);
        json_append(into, merged);
    }
    return learnt;
}

json_t *jobs_name_unfinished(struct shard *shard)
{
    size_t count;
    struct job_entry *all = jobs_copy(&shard->store.jobs, &count);
    json_t *names = all ? json_array() : NULL;
    for (size_t i = 0; all && i < count; i++)
        if (all[i].state != JOB_OPEN)
            json_append(&names, json_string(all[i].name));
    free(all);
    return names;
}

void jobs_close_unfinished(struct shard *shard, const struct manifest *manifest)
{
    const json_t *names = json_object_get(manifest->json, "unfinished_jobs");
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        struct job_entry job = {.state = JOB_FAILED};
        struct error error;
        if (name && !(check_job(name, job.name, &error) && shard_adopt_job(shard, &job, &error)))
            log_error("the checkpoint has only part of a job, which cannot be closed: %s",
                      error.message);
    }
}

bool jobs_write_file(const struct checkpoint_dir *shutdowns, struct shard *shard,
                     struct error *error)
{
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER; /* so the last to write has it all */
    pthread_mutex_lock(&mutex);
    json_t *list = jobs_to_json(shard, JOB_ROLLBACKS);
    char *text = json_dumps(list, JSON_INDENT(1));
    bool ok =
        (text || fail_no_memory(error)) &&
        file_replace(shutdowns->path.text, JOBS_FILE, shutdowns->shard, text, strlen(text), error);
    pthread_mutex_unlock(&mutex);
    free(text);
    json_decref(list);
    return ok;
}

bool jobs_read_file(const char *directory, struct shard *shard, struct error *error)
{
    struct path path = path_join(directory, JOBS_FILE);
    size_t bytes;
    char *text = file_read_whole(path.text, JOBS_FILE_BYTES, &bytes, error);
    if (!text)
        return error->code == ERROR_NOT_FOUND;
    json_t *list = json_loadb(text, bytes, 0, NULL);
    bool ok = (json_is_array(list) || fail(error, ERROR_DAMAGED, "it is not a list of jobs")) &&
              jobs_from_json(shard, list, JOB_ROLLBACKS, error);
    json_decref(list);
    free(text);
    return ok || fail_within(error, "%s", path.text);
}

bool jobs_name_since(struct shard *shard, int64_t time_us, bool saves_count, struct error *names)
{
    size_t count;
    struct job_entry *all = jobs_copy(&shard->store.jobs, &count);
    *names = (struct error){0};
    for (size_t i = 0; i < count; i++)
        if (all[i].rollback.at_us > time_us || (saves_count && all[i].saved_us > time_us))
            error_append(names, "%s'%s'", names->message[0] ? ", " : "", all[i].name);
    free(all);
    return names->message[0];
}
