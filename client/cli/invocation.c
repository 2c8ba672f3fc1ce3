/* Splits the command line into a command, flags and operands. */
#include <assert.h>
#include <getopt.h>
#include <stdlib.h>

#include "client/cli/command.h"

/* What getopt_long returns, besides ':' and '?'. */
enum { OPERAND = 1, FIRST_FLAG = 256 };

struct parser {
    struct invocation *call;
    struct option options[MAX_FLAGS + 1];
};

static void accept_flags(struct parser *parser, const struct flag *flags)
{
    for (; flags && flags->name; flags++) {
        size_t index = parser->call->flag_count++;
        assert(index < MAX_FLAGS);
        parser->call->flags[index] = flags;
        parser->options[index] =
            (struct option){flags->name, flags->value ? required_argument : no_argument, NULL,
                            FIRST_FLAG + (int)index};
    }
}

/* The first is the command, whose flags are known from then on. */
static bool take_operand(struct parser *parser, char *word, struct error *error)
{
    struct invocation *call = parser->call;
    if (call->command) {
        call->operands[call->operand_count++] = word;
        return true;
    }
    for (const struct command *const *command = commands; *command; command++) {
        if (strcmp((*command)->name, word) == 0) {
            call->command = *command;
            accept_flags(parser, call->command->flags);
            return true;
        }
    }
    return fail_usage(error, "there is no command '%s'", word);
}

static void append(struct word_list *list, char *word)
{
    list->words = allocated(reallocarray(list->words, list->count + 1, sizeof *list->words));
    list->words[list->count++] = word;
}

static bool take_word(struct parser *parser, int kind, const char *word, struct error *error)
{
    struct invocation *call = parser->call;
    if (kind == OPERAND)
        return take_operand(parser, optarg, error);
    if (kind == ':')
        return fail_usage(error, "%s needs a value", word);
    if (kind == '?' && optopt >= FIRST_FLAG)
        return fail_usage(error, "--%s takes no value", call->flags[optopt - FIRST_FLAG]->name);
    if (kind == '?')
        return fail_usage(error, "there is no flag %s", word);
    const char *name = kind == 'h' ? "help" : call->flags[kind - FIRST_FLAG]->name;
    for (size_t i = 0; i < call->flag_count; i++)
        if (strcmp(call->flags[i]->name, name) == 0)
            append(&call->flag_values[i], call->flags[i]->value ? optarg : "");
    return true;
}

static bool check_operands(const struct invocation *call, struct error *error)
{
    const struct command *command = call->command;
    if (flag_value(call, "help") || flag_value(call, "version"))
        return true;
    if (!command)
        return fail_usage(error, "a command is needed");
    if (call->operand_count < command->min_operands)
        return fail_usage(error, "%s needs %s", command->name, command->operands);
    if (call->operand_count > command->max_operands)
        return fail_usage(error, "'%s' is one argument too many for %s",
                          call->operands[command->max_operands], command->name);
    return true;
}

bool invocation_parse(struct invocation *call, int argc, char **argv, struct error *error)
{
    *call = (struct invocation){.operands = allocated(calloc((size_t)argc, sizeof(char *)))};
    struct parser parser = {call};
    accept_flags(&parser, global_flags);
    struct error later;
    bool ok = true;
    for (;;) {
        const char *word = argv[optind];
        int kind = getopt_long(argc, argv, "-:h", parser.options, NULL);
        if (kind == -1)
            break;
        ok &= take_word(&parser, kind, word, ok ? error : &later);
    }
    for (int after_dashes = optind; ok && after_dashes < argc; after_dashes++)
        ok = take_operand(&parser, argv[after_dashes], error);
    return ok && check_operands(call, error);
}

void invocation_free(struct invocation *call)
{
    for (size_t i = 0; i < call->flag_count; i++)
        free(call->flag_values[i].words);
    free(call->operands);
}

struct word_list flag_values(const struct invocation *call, const char *name)
{
    for (size_t i = 0; i < call->flag_count; i++)
        if (strcmp(call->flags[i]->name, name) == 0)
            return call->flag_values[i];
    return (struct word_list){0};
}

const char *flag_value(const struct invocation *call, const char *name)
{
    struct word_list values = flag_values(call, name);
    return values.count ? values.words[values.count - 1] : NULL;
}

struct word_list operands_after_first(const struct invocation *call)
{
    return (struct word_list){call->operands + 1, call->operand_count - 1};
}

bool word_list_has(struct word_list list, const char *word)
{
    for (size_t i = 0; i < list.count; i++)
        if (strcmp(list.words[i], word) == 0)
            return true;
    return false;
}
