/* --help, from the tables of commands and flags. */
#include "client/cli/command.h"
#include "client/cli/format.h"
#include "client/cli/table.h"

static void print_flags(const char *title, const struct flag *flags)
{
    printf("\n%s:\n", title);
    struct table table = {"lll"};
    for (; flags->name; flags++) {
        struct phrase usage = {""};
        phrase_append(&usage, "--%s %s", flags->name, flags->value ? flags->value : "");
        table_row(&table, "", usage.text, flags->help);
    }
    table_finish(&table);
}

static void print_overview(void)
{
    puts("Usage: paramctl [--server ADDR] [--json] [--timeout SECONDS] COMMAND ...\n\n"
         "Inspects and changes a paramd cluster and its variables.\n\nCommands:");
    struct table table = {"lll"};
    for (const struct command *const *command = commands; *command; command++)
        table_row(&table, "", (*command)->name, (*command)->summary);
    table_finish(&table);
    print_flags("Flags, before or after the command", global_flags);
    puts("\nExamples:\n"
         "  paramctl --server ps0:7470 status\n"
         "  paramctl create emb --shape 1000x64 --init normal:0,0.01 --rule lazy_adam lr=1e-3\n"
         "  paramctl get emb emb.npy\n"
         "  paramctl create --help\n\n"
         "The exit status is 0 on success, 1 on failure and 2 for a wrong command line.");
}

void print_help(const struct command *command)
{
    if (!command) {
        print_overview();
        return;
    }
    printf("Usage: paramctl %s [FLAG]...%s%s\n\n%s", command->name, *command->operands ? " " : "",
           command->operands, command->details);
    if (command->flags)
        print_flags("Flags", command->flags);
    print_flags("Flags of every command", global_flags);
    printf("\nExamples:\n%s", command->examples);
}
