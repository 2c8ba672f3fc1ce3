#include "client/lib/models/request.h"

#include "client/lib/api/boundary.h"
#include "client/lib/api/client.h"

static bool check_names(const char *const *names, size_t count, struct error *error)
{
    for (size_t i = 0; i < count; i++)
        if (!names || !names[i])
            return fail(error, ERROR_INVALID, "name %zu of %zu is NULL", i + 1, count);
    return true;
}

bool request_begin(struct file_request *request, paramd_client *client, const char *path,
                   const struct paramd_file_options *options, struct error *error)
{
    *request = (struct file_request){path, .report = result_new(sizeof *request->report)};
    if (!request->report)
        return fail_no_memory(error);
    request->arena = result_arena(request->report);
    if (options)
        request->options = *options;
    options = &request->options;
    request->task =
        (struct file_task){client, client->engine.interrupted, client->engine.interrupted_context,
                           options->progress, options->progress_context};
    return (path || fail(error, ERROR_INVALID, "the path is NULL")) &&
           check_reserved(options, error) &&
           check_names(options->names, options->name_count, error) &&
           check_names(options->skip, options->skip_count, error) &&
           renaming_read(&request->renaming, options, error);
}

enum paramd_code request_end(struct file_request *request, const struct error *failure,
                             struct paramd_file_report **result, struct paramd_error *out)
{
    if (result)
        *result = failure ? NULL : request->report;
    if (failure || !result)
        paramd_free(request->report);
    if (!failure)
        return PARAMD_OK;
    enum paramd_code code = report(failure, out);
    if (out && request->task.problem.code == code)
        out->shard = request->task.problem.shard;
    if (out && request->changed)
        out->outcome = PARAMD_MAYBE_APPLIED;
    return code;
}

bool request_reserve(struct file_request *request, size_t tensors, struct error *error)
{
    request->report->tensors = arena_array(request->arena, tensors, sizeof(void *));
    return request->report->tensors || fail_no_memory(error);
}

static bool keep_text(struct arena *arena, const char **text)
{
    if (!*text)
        return true;
    *text = arena_string(arena, *text);
    return *text;
}

bool request_report(struct file_request *request, struct paramd_file_tensor tensor,
                    struct error *error)
{
    struct arena *arena = request->arena;
    struct paramd_file_tensor *copy = arena_copy(arena, &tensor, 1, sizeof tensor);
    if (!copy || !keep_text(arena, &copy->name) || !keep_text(arena, &copy->file_dtype) ||
        !keep_text(arena, &copy->variable) || !keep_text(arena, &copy->keys) ||
        !(copy->shape = arena_copy(arena, tensor.shape, tensor.rank, sizeof *tensor.shape)))
        return fail_no_memory(error);
    struct paramd_file_report *result = request->report;
    ((const struct paramd_file_tensor **)result->tensors)[result->count++] = copy;
    return true;
}

bool names_have(const char *const *names, size_t count, const char *name)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(names[i], name) == 0)
            return true;
    return false;
}
