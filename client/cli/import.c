/* paramctl import: safetensors files, into the weights of many variables. */
#include "client/cli/description.h"
#include "client/cli/model_file.h"
#include "client/cli/parse.h"
#include "client/cli/words.h"
#include "common/safetensors.h"

static json_t *tensor_json(const struct paramd_file_tensor *tensor)
{
    const char *outcome = tensor->skipped ? "skipped" : tensor->created ? "created" : "assigned";
    return json_pack("{ss so ss ss ss* ss* ss* ss*}", "name", format_printable(tensor->name).text,
                     "shape", shape_json(tensor->shape, tensor->rank), "file_dtype",
                     format_printable(tensor->file_dtype).text, "outcome", outcome, "dtype",
                     tensor->skipped ? NULL : dtype_words[tensor->dtype], "reason", tensor->skipped,
                     "keys", tensor->keys, "variable", model_file_renamed(tensor));
}

static void report_json(json_t *json, const char *path, const struct paramd_file_report *report)
{
    json_t *tensors = json_array();
    for (size_t i = 0; i < report->count; i++)
        json_array_append_new(tensors, tensor_json(report->tensors[i]));
    json_object_update_new(
        json, json_pack("{ss so}", "file", format_printable(path).text, "tensors", tensors));
}

static void report_text(const char *path, const struct paramd_file_report *report)
{
    size_t skipped = 0, created = 0;
    for (size_t i = 0; i < report->count; i++) {
        const struct paramd_file_tensor *tensor = report->tensors[i];
        struct phrase name = format_shown(tensor->name);
        enum dtype stored = safetensors_dtype(tensor->file_dtype);
        if (tensor->skipped)
            printf("skipped %s: %s\n", name.text, format_shown(tensor->skipped).text);
        else if (stored != (enum dtype)tensor->dtype)
            printf("converted %s from %s to %s\n", name.text, dtype_words[stored],
                   dtype_words[tensor->dtype]);
        skipped += tensor->skipped != NULL;
        created += tensor->created;
    }
    printf("imported %s: %zu assigned, %zu created, %zu skipped\n", format_shown(path).text,
           report->count - created - skipped, created, skipped);
}

static bool run_import(struct invocation *call, struct error *error)
{
    struct word_list skip = flag_values(call, "skip"), words = flag_values(call, "option");
    struct paramd_option given[LIMIT_OPTIONS];
    struct paramd_file_options options = {.skip = (const char *const *)skip.words,
                                          .skip_count = skip.count,
                                          .rule = flag_value(call, "rule"),
                                          .options = given,
                                          .option_count = words.count};
    struct paramd_file_report *report;
    if (!parse_options(words, given, error) ||
        !model_file_run(call, paramd_import, options, &report, error))
        return false;
    if (call->json)
        report_json(call->json, call->operands[0], report);
    else
        report_text(call->operands[0], report);
    paramd_free(report);
    return true;
}

static const struct flag import_flags[] = {
    {"skip", "NAME", "leave this tensor out; may be repeated"},
    {"strip-prefix", "TEXT", "take this off each tensor's name that begins with it"},
    {"add-prefix", "TEXT", "then put this in front of each name"},
    {"job", "JOB", "then put JOB/ in front, so that the variables are that job's"},
    {"rule", "RULE", "the optimizer of new variables; without one they take no pushes"},
    {"option", "OPTION=VALUE", "an option of that optimizer; may be repeated"},
    {NULL},
};

const struct command import_command = {
    .name = "import",
    .operands = "FILE [NAME]...",
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .flags = import_flags,
    .summary = "load weights from a safetensors file or a model's folder",
    .details =
        "Loads all tensors of a safetensors file, or those named. A variable that exists gets\n"
        "the values in its own dtype, and keeps its optimizer, slots and step. Any other is\n"
        "created. Integer and bool tensors are skipped, and listed. A file that is refused\n"
        "changes nothing. To keep the workers' own definitions, let them create first.\n"
        "A tensor NAME with an I64 tensor NAME:keys beside it is a keyed variable's rows. Of\n"
        "repeated keys the last wins, and keys that the file lacks keep their rows.\n"
        "FILE may also be a Hugging Face model's folder, or its model.safetensors.index.json.\n"
        "NAME and --skip take the names in the file.\n",
    .examples = "  paramctl import pretrained.safetensors\n"
                "  paramctl import pretrained.safetensors emb.weight --rule adam --option lr=1e-4\n"
                "  paramctl import gpt.safetensors --skip attn.mask\n"
                "  paramctl import models/t5-small --job ranker --add-prefix model/\n",
    .run = run_import,
};
