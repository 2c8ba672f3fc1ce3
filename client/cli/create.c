/* paramctl create: a definition from flags, and perhaps from a .npy file. */
#include "client/cli/description.h"
#include "client/cli/npy_file.h"
#include "client/cli/parse.h"
#include "client/cli/words.h"

/* A definition, and what it points to. */
struct draft {
    struct paramd_definition definition;
    int64_t shape[LIMIT_RANK];
    struct paramd_option options[LIMIT_OPTIONS];
    struct npy_file file;
};

static bool parse_shape(const char *text, int64_t *shape, size_t *rank)
{
    static const char keyed[] = "keyed";
    if (strncmp(text, keyed, strlen(keyed)) != 0)
        return strcmp(text, "scalar") == 0 || parse_integers(text, "x,", shape, LIMIT_RANK, rank);
    const char *rest = text + strlen(keyed);
    shape[0] = PARAMD_KEYED;
    bool ok = !*rest || (strchr("x,", *rest) &&
                         parse_integers(rest + 1, "x,", shape + 1, LIMIT_RANK - 1, rank));
    ++*rank;
    return ok;
}

static bool read_shape(const char *text, struct draft *draft, struct error *error)
{
    return !text || parse_shape(text, draft->shape, &draft->definition.rank) ||
           fail_usage(
               error,
               "--shape must be 'scalar' or up to %d axes, as in 1000x64 or keyed,64, not '%s'",
               LIMIT_RANK, text);
}

static bool read_init(const char *text, struct paramd_init *init, struct error *error)
{
    if (!text || parse_numbers(text, &init->value, 1))
        return true;
    *init = (struct paramd_init){0};
    for (; init->kind < PARAMD_INIT_VALUES; init->kind++) {
        const struct init_form *form = &init_forms[init->kind];
        size_t length = strlen(form->name);
        double numbers[MAX_INIT_PARAMETERS];
        if (strncmp(text, form->name, length) != 0 || text[length] != ':' ||
            !parse_numbers(text + length + 1, numbers, form->parameter_count))
            continue;
        for (size_t i = 0; i < form->parameter_count; i++)
            *init_parameter(init, i) = numbers[i];
        return true;
    }
    return fail_usage(error,
                      "--init must be a number, uniform:LOW,HIGH, normal:MEAN,STDDEV or "
                      "truncated_normal:MEAN,STDDEV, not '%s'; for a file, use --from",
                      text);
}

static bool read_seed(const char *text, uint64_t *seed, struct error *error)
{
    return !text || parse_uint64(text, seed) ||
           fail_usage(error, "--seed must be a whole number from 0 to 2^64 - 1, not '%s'", text);
}

static bool read_flags(struct invocation *call, struct draft *draft, struct error *error)
{
    if (flag_value(call, "from") && flag_value(call, "init"))
        return fail_usage(error, "--from and --init both give the values; choose one");
    if (!flag_value(call, "from") && !flag_value(call, "shape"))
        return fail_usage(error, "create needs --shape or --from");
    int dtype = PARAMD_FLOAT32, locking = PARAMD_MUTEX, layout = PARAMD_LAYOUT_AUTO;
    if (!parse_choice(call, "dtype", dtype_words, &dtype, error) ||
        !parse_choice(call, "locking", locking_words, &locking, error) ||
        !parse_choice(call, "layout", layout_words, &layout, error))
        return false;
    draft->definition = (struct paramd_definition){
        .name = call->operands[0],
        .dtype = (enum paramd_dtype)dtype,
        .rule = flag_value(call, "rule"),
        .options = draft->options,
        .option_count = call->operand_count - 1,
        .locking = (enum paramd_locking)locking,
        .layout = (enum paramd_layout)layout,
    };
    return read_shape(flag_value(call, "shape"), draft, error) &&
           read_init(flag_value(call, "init"), &draft->definition.init, error) &&
           read_seed(flag_value(call, "seed"), &draft->definition.seed, error) &&
           parse_options(operands_after_first(call), draft->options, error);
}

static bool read_values(struct draft *draft, struct error *error)
{
    struct paramd_init *init = &draft->definition.init;
    *init = (struct paramd_init){.kind = PARAMD_INIT_VALUES, .count = draft->file.array.count};
    return npy_file_read_all(&draft->file, draft->definition.dtype, &init->values, error);
}

static bool read_file(const struct invocation *call, struct draft *draft, struct error *error)
{
    const char *path = flag_value(call, "from");
    if (!path)
        return true;
    if (draft->shape[0] == PARAMD_KEYED)
        return fail_usage(error, "a keyed variable starts with no rows, so it cannot be --from a "
                                 "file; create it, and then put or import");
    if (!npy_file_open(&draft->file, path, error))
        return false;
    if (flag_value(call, "shape") &&
        !npy_file_check_shape(&draft->file, draft->shape, draft->definition.rank, "the variable's",
                              error))
        return false;
    memcpy(draft->shape, draft->file.array.shape, sizeof draft->shape);
    draft->definition.rank = draft->file.array.rank;
    if (!flag_value(call, "dtype"))
        draft->definition.dtype = draft->file.array.dtype;
    return read_values(draft, error);
}

/* paramd_create does not tell, and a person must know if the values were left alone. */
static const char *expected_outcome(const struct invocation *call)
{
    struct paramd_description *before;
    if (paramd_describe(call->client, call->operands[0], &before, NULL) != PARAMD_OK)
        return "created";
    const char *outcome = before->complete ? "unchanged" : "repaired";
    paramd_free(before);
    return outcome;
}

static bool create(struct invocation *call, struct draft *draft, struct error *error)
{
    struct paramd_definition *definition = &draft->definition;
    definition->shape = definition->rank ? draft->shape : NULL;
    const char *outcome = expected_outcome(call);
    if (!succeeded(call, paramd_create(call->client, definition, NULL, &call->problem), error))
        return false;
    if (call->json)
        json_object_update_new(call->json,
                               json_pack("{ss ss}", "name", definition->name, "outcome", outcome));
    else if (strcmp(outcome, "unchanged") == 0)
        printf("%s already exists with this definition, and keeps its values\n",
               format_shown(definition->name).text);
    else
        printf("%s %s: %s %s\n", outcome, format_shown(definition->name).text,
               format_shape(draft->shape, definition->rank).text, dtype_words[definition->dtype]);
    return true;
}

static bool run_create(struct invocation *call, struct error *error)
{
    struct draft draft = {0};
    bool ok = read_flags(call, &draft, error) && read_file(call, &draft, error) &&
              connect_cluster(call, error) && create(call, &draft, error);
    npy_file_close(&draft.file);
    return ok;
}

static const struct flag create_flags[] = {
    {"shape", "SHAPE", "such as 1000x64, keyed,64 or scalar; the first axis is rows"},
    {"dtype", "DTYPE", "float32 (default), float64, float16 or bfloat16"},
    {"init", "INIT", "the first values (default 0)"},
    {"from", "FILE.npy", "take the values, shape and default dtype from a file"},
    {"seed", "N", "for a random INIT (default 0)"},
    {"rule", "RULE", "the optimizer, such as sgd or adam; without one it takes no pushes"},
    {"locking", "MODE", "mutex (default), lock_free or hogwild"},
    {"layout", "LAYOUT", "auto (default), whole on one shard, or spread over all"},
    {NULL},
};

const struct command create_command = {
    .name = "create",
    .operands = "NAME [OPTION=VALUE]...",
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .flags = create_flags,
    .summary = "create a variable",
    .details =
        "Creates a variable. One that exists with the same definition keeps its values, and\n"
        "is repaired on any shard that has lost it. The options are those of the rule.\n"
        "With 'keyed' as the first axis, any int64 is a row, and with or without a rule there\n"
        "are the options admit_after, admit_keys, max_rows, when_full, idle_steps and\n"
        "idle_seconds.\n"
        "INIT is a number, uniform:LOW,HIGH, normal:MEAN,STDDEV or\n"
        "truncated_normal:MEAN,STDDEV.\n",
    .examples =
        "  paramctl create emb --shape 1000x64 --init normal:0,0.01 --rule lazy_adam lr=1e-3\n"
        "  paramctl create w --from w.npy --rule momentum lr=0.1 nesterov=true\n"
        "  paramctl create big --shape 1000000x64 --dtype bfloat16 --rule rowwise_adagrad\n"
        "  paramctl create users --shape keyed,64 --rule sgd max_rows=1e6 when_full=evict\n"
        "  paramctl create total --shape scalar --dtype float64\n",
    .run = run_create,
};
