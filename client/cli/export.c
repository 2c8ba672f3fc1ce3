/* paramctl export: the weights of many variables, into one safetensors file. */
#include "client/cli/description.h"
#include "client/cli/model_file.h"
#include "client/cli/not_finite.h"
#include "client/cli/words.h"

static void report_json(json_t *json, const char *path, const struct paramd_file_report *report)
{
    json_t *tensors = json_array();
    for (size_t i = 0; i < report->count; i++) {
        const struct paramd_file_tensor *tensor = report->tensors[i];
        json_t *not_finite =
            tensor->not_finite ? json_integer((json_int_t)tensor->not_finite) : NULL;
        json_array_append_new(tensors,
                              json_pack("{ss so ss ss? ss* so* ss*}", "name", tensor->name, "shape",
                                        shape_json(tensor->shape, tensor->rank), "dtype",
                                        dtype_words[tensor->dtype], "slot", tensor->slot, "keys",
                                        tensor->keys, "not_finite", not_finite, "variable",
                                        model_file_renamed(tensor)));
    }
    json_object_update_new(json, json_pack("{ss sI so}", "file", format_printable(path).text,
                                           "bytes", (json_int_t)report->bytes, "tensors", tensors));
}

static void report_text(const char *path, const struct paramd_file_report *report, bool average)
{
    printf("exported %s to %s: %s\n", format_counted(report->count, "variable").text,
           format_shown(path).text, format_bytes(report->bytes).text);
    for (size_t i = 0; i < report->count; i++) {
        const struct paramd_file_tensor *tensor = report->tensors[i];
        struct phrase name = format_shown(tensor->variable);
        if (tensor->keys)
            printf("%s has %s, in %s\n", name.text,
                   format_counted((uint64_t)tensor->shape[0], "key").text,
                   format_shown(tensor->keys).text);
        if (average && !tensor->slot)
            printf("%s keeps no average, so the file has its weights\n", name.text);
    }
}

static bool run_export(struct invocation *call, struct error *error)
{
    struct paramd_file_options options = {.average = flag_value(call, "average")};
    struct paramd_file_report *report;
    if (!model_file_run(call, paramd_export, options, &report, error))
        return false;
    if (call->json)
        report_json(call->json, call->operands[0], report);
    else
        report_text(call->operands[0], report, options.average);
    for (size_t i = 0; i < report->count; i++) {
        const struct paramd_file_tensor *tensor = report->tensors[i];
        not_finite_warn(tensor->variable, tensor->slot, tensor->not_finite);
    }
    paramd_free(report);
    return true;
}

static const struct flag export_flags[] = {
    {"average", NULL, "the slot 'average' of each variable that has one, in place of its weights"},
    {"job", "JOB", "that job's variables alone, without JOB/ in their names"},
    {"strip-prefix", "TEXT", "then take this off each name that begins with it"},
    {"add-prefix", "TEXT", "then put this in front of each name"},
    {NULL},
};

const struct command export_command = {
    .name = "export",
    .operands = "FILE [NAME]...",
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .flags = export_flags,
    .summary = "write the weights to one safetensors file",
    .details =
        "Writes the weights of all variables, or of those named, to an ordinary safetensors\n"
        "file, each in its own shape and dtype. An old file is replaced only once the new\n"
        "one is whole. During training, rows may come from different steps. A keyed variable\n"
        "also gives an I64 tensor NAME:keys, with the key of each row in ascending order.\n",
    .examples = "  paramctl export model.safetensors\n"
                "  paramctl export serving.safetensors emb bias --average\n"
                "  paramctl export model.safetensors --job ranker --strip-prefix model/\n",
    .run = run_export,
};
