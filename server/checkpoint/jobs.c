#include "server/checkpoint/jobs.h"

#include "server/shard/jobs.h"
#include "server/store/name.h"

#define FILE_NAME "jobs.json"
enum { FILE_BYTES = 1024 * LIMIT_JOBS };

static json_t *write_job(const struct job_entry *job, enum job_detail detail)
{
    json_t *json = json_pack("{ss sI sI}", "name", job->name, "quota_bytes",
                             (json_int_t)job->quota_bytes, "quota_us", (json_int_t)job->quota_us);
    if (detail >= JOB_ROLLBACKS) {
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
    for (size_t i = 0; i < count; i++)
        if (all[i].quota_us || detail > JOB_QUOTAS)
            json_append(&list, write_job(&all[i], detail));
    free(all);
    return list;
}

static bool read_job(struct shard *shard, json_t *json, enum job_detail detail, struct error *error)
{
    const char *name;
    json_t *id = NULL;
    json_int_t numbers[5] = {0};
    int unfinished = 0;
    struct job_entry job = {0};
    if (!json_read(json, error, "{ss sI sI s?I s?I s?I s?o s?b}", "name", &name, "quota_bytes",
                   &numbers[0], "quota_us", &numbers[1], "checkpoint_us", &numbers[2],
                   "restored_us", &numbers[3], "ordinal", &numbers[4], "restore", &id, "unfinished",
                   &unfinished))
        return false;
    bool possible = check_job(name, job.name, error);
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
        possible &= numbers[i] >= 0 && numbers[i] <= LIMIT_TIME_US;
    if (!possible)
        return fail(error, ERROR_DAMAGED, "one of its jobs is impossible");
    if (detail >= JOB_ROLLBACKS)
        job.rollback = (struct rollback){numbers[2], numbers[3]};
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

bool jobs_write_file(const struct checkpoint_dir *shutdowns, struct shard *shard,
                     struct error *error)
{
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER; /* so the last to write has it all */
    pthread_mutex_lock(&mutex);
    json_t *list = jobs_to_json(shard, JOB_ROLLBACKS);
    char *text = json_dumps(list, JSON_INDENT(1));
    bool ok =
        (text || fail_no_memory(error)) &&
        file_replace(shutdowns->path.text, FILE_NAME, shutdowns->shard, text, strlen(text), error);
    pthread_mutex_unlock(&mutex);
    free(text);
    json_decref(list);
    return ok;
}

bool jobs_read_file(const struct checkpoint_dir *shutdowns, struct shard *shard,
                    struct error *error)
{
    struct path path = path_join(shutdowns->path.text, FILE_NAME);
    size_t bytes;
    char *text = file_read_whole(path.text, FILE_BYTES, &bytes, error);
    if (!text)
        return error->code == ERROR_NOT_FOUND;
    json_t *list = json_loadb(text, bytes, 0, NULL);
    bool ok = (json_is_array(list) || fail(error, ERROR_DAMAGED, "it is not a list of jobs")) &&
              jobs_from_json(shard, list, JOB_ROLLBACKS, error);
    json_decref(list);
    free(text);
    return ok ||
           fail_within(error, "%s, which can be moved away to go by the last save", path.text);
}

bool jobs_name_restored_since(struct shard *shard, int64_t time_us, struct error *names)
{
    size_t count;
    struct job_entry *all = jobs_copy(&shard->store.jobs, &count);
    *names = (struct error){0};
    for (size_t i = 0; i < count; i++)
        if (all[i].rollback.at_us > time_us)
            error_append(names, "%s'%s'", names->message[0] ? ", " : "", all[i].name);
    free(all);
    return names->message[0];
}
