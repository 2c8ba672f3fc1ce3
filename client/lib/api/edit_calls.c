/* Growing, renaming and copying variables: the public calls on edit.h. */
#include "client/lib/api/boundary.h"
#include "client/lib/api/definition.h"
#include "client/lib/api/edit.h"
#include "common/job.h"
#include "common/random_id.h"

#define KIND(name) PARAMD__EDIT_REQUEST__KIND__##name

/* A try is aborted if a shard fails over or restarts, or if a copy's source is changed. */
enum { MOST_TRIES = 8 };

static enum paramd_code run(paramd_client *client, const Paramd__EditRequest *requests,
                            size_t count, struct paramd_error *error)
{
    for (int tries = 1;; tries++) {
        struct led_edit edit = {client, random_id(), error};
        enum paramd_code code = PARAMD_OK;
        for (size_t i = 0; !code && i < count; i++) {
            Paramd__EditRequest request = requests[i];
            request.count = (uint32_t)count;
            code = edit_prepare(&edit, request);
        }
        code = edit_conclude(&edit, code);
        if (code != PARAMD_ABORTED || edit.outcome != PARAMD_NOT_APPLIED || tries == MOST_TRIES)
            return code;
    }
}

static Paramd__EditRequest request_of(Paramd__EditRequest__Kind kind, const char *name,
                                      const char *new_name)
{
    Paramd__EditRequest request = PARAMD__EDIT_REQUEST__INIT;
    request.kind = kind;
    request.variable = (char *)name;
    request.new_name = (char *)new_name;
    return request;
}

/* Every worker may call it as it starts, so one that finds it done must not wait for a save. */
enum paramd_code paramd_grow(paramd_client *client, const char *name, uint64_t rows,
                             struct paramd_error *error)
{
    struct paramd_description *now;
    enum paramd_code code = paramd_describe(client, name, &now, error);
    bool is_done = now && now->complete && now->definition->rank &&
                   now->definition->shape[0] != PARAMD_KEYED &&
                   (uint64_t)now->definition->shape[0] == rows;
    paramd_free(now);
    if (code || is_done)
        return code;
    Paramd__EditRequest request = request_of(KIND(GROW), name, "");
    request.rows = rows;
    return run(client, &request, 1, error);
}

static enum paramd_code run_with_name(paramd_client *client, Paramd__EditRequest request,
                                      struct paramd_error *error)
{
    struct error problem;
    return name_check(request.variable, &problem) &&
                   text_check("the new name", request.new_name, LIMIT_NAME_BYTES, &problem)
               ? run(client, &request, 1, error)
               : report(&problem, error);
}

enum paramd_code paramd_rename(paramd_client *client, const char *name, const char *new_name,
                               struct paramd_error *error)
{
    return run_with_name(client, request_of(KIND(RENAME), name, new_name), error);
}

enum paramd_code paramd_copy(paramd_client *client, const char *name, const char *new_name,
                             struct paramd_error *error)
{
    return run_with_name(client, request_of(KIND(COPY), name, new_name), error);
}

/* They are in the listing's arena. */
static Paramd__EditRequest *list_copies(struct paramd_listing *listing, const char *job,
                                        const char *new_job, struct error *error)
{
    if (!listing->count) {
        error_set(error, ERROR_NOT_FOUND, "job '%s' has no variables", job);
        return NULL;
    }
    struct arena *arena = result_arena(listing);
    Paramd__EditRequest *requests = arena_array(arena, listing->count, sizeof *requests);
    for (size_t i = 0; requests && i < listing->count; i++) {
        const char *name = listing->variables[i]->definition->name;
        job_member_name moved;
        job_move_name(name, job, new_job, moved);
        requests[i] = request_of(KIND(COPY), name, arena_string(arena, moved));
        requests = requests[i].new_name ? requests : NULL;
    }
    if (!requests)
        (void)fail_no_memory(error);
    return requests;
}

enum paramd_code paramd_copy_job(paramd_client *client, const char *job, const char *new_job,
                                 struct paramd_error *error)
{
    job_text from, to;
    struct error problem;
    if (!job_read(job, from, &problem) || !job_read(new_job, to, &problem))
        return report(&problem, error);
    struct paramd_listing *listing;
    enum paramd_code code = paramd_job_list(client, from, &listing, error);
    if (!listing)
        return code;
    const Paramd__EditRequest *requests = list_copies(listing, from, to, &problem);
    code = requests ? run(client, requests, listing->count, error) : report(&problem, error);
    paramd_free(listing);
    return code;
}
