#include "client/cli/model_file.h"

#include "client/cli/interruption.h"
#include "client/cli/progress.h"

static bool read_once(const struct invocation *call, const char *flag, const char **value,
                      struct error *error)
{
    *value = flag_value(call, flag);
    return flag_values(call, flag).count <= 1 ||
           fail_usage(error, "--%s may be given only once", flag);
}

bool model_file_run(struct invocation *call, model_file_fn *run, struct paramd_file_options options,
                    struct paramd_file_report **report, struct error *error)
{
    if (!read_once(call, "job", &options.job, error) ||
        !read_once(call, "strip-prefix", &options.strip_prefix, error) ||
        !read_once(call, "add-prefix", &options.add_prefix, error) || !connect_cluster(call, error))
        return false;
    struct word_list names = operands_after_first(call);
    options.names = (const char *const *)names.words;
    options.name_count = names.count;
    struct progress progress = progress_start();
    options.progress = progress_report;
    options.progress_context = &progress;
    interruption_catch();
    enum paramd_code code = run(call->client, call->operands[0], &options, report, &call->problem);
    progress_finish(&progress);
    return succeeded(call, code, error);
}

const char *model_file_renamed(const struct paramd_file_tensor *tensor)
{
    return tensor->variable && strcmp(tensor->variable, tensor->name) != 0 ? tensor->variable
                                                                           : NULL;
}
