/* What a command is, and what it is given. A new one is a file and a row in commands.c. */
#ifndef CLI_COMMAND_H
#define CLI_COMMAND_H

#include <jansson.h>
#include <paramd.h>

#include "client/cli/failure.h"

enum { MAX_FLAGS = 32 };

struct flag {
    const char *name;
    const char *value; /* what the help calls it; NULL for a flag that takes none */
    const char *help;
};

struct word_list {
    char **words;
    size_t count;
};

struct invocation;

struct command {
    const char *name;
    const char *operands; /* for the help */
    size_t min_operands, max_operands;
    const struct flag *flags; /* NULL, or ends with an unnamed one */
    const char *summary;
    const char *details;
    const char *examples;
    bool (*run)(struct invocation *call, struct error *error);
};

extern const struct command *const commands[]; /* ends with NULL */
extern const struct flag global_flags[];

extern const struct command status_command, ls_command, describe_command, create_command,
    drop_command, set_command, get_command, put_command, push_command, penalty_command,
    distribution_command, workers_command, export_command, import_command, save_command,
    restore_command, checkpoints_command, verify_command, delete_command, scan_command,
    follow_command, top_command, doctor_command, accept_loss_command, jobs_command, quota_command,
    nodes_command, scale_command, switchover_command, drain_command, compare_command,
    recover_command, rebuild_command, grow_command, rename_command, copy_command;

struct invocation {
    const struct command *command;
    const struct flag *flags[MAX_FLAGS]; /* the global ones, then the command's */
    struct word_list flag_values[MAX_FLAGS];
    size_t flag_count;
    char **operands;
    size_t operand_count;

    paramd_client *client;
    struct paramd_error problem; /* for the library to fill in */
    json_t *json;                /* with --json, an object that the command fills and main prints */
};

/* Reads on past a mistake, so that a later --json applies to it. Free it in any case. */
bool invocation_parse(struct invocation *call, int argc, char **argv, struct error *error);
void invocation_free(struct invocation *call);

/* NULL if the flag was not given, and "" if it was and takes no value. */
const char *flag_value(const struct invocation *call, const char *name);

/* For a flag that may be repeated: every value, where flag_value has the last. */
struct word_list flag_values(const struct invocation *call, const char *name);

struct word_list operands_after_first(const struct invocation *call);
bool word_list_has(struct word_list list, const char *word);

/* Set call->client. The lazy one waits for the first shard alone, and briefly for each answer. */
bool connect_cluster(struct invocation *call, struct error *error);
bool connect_lazily(struct invocation *call, struct error *error);

/* Connects, and opens the variable that the first operand names. */
bool connect_to_variable(struct invocation *call, paramd_variable **variable, struct error *error);

/* Whether a library call that was given &call->problem succeeded. */
bool succeeded(const struct invocation *call, enum paramd_code code, struct error *error);

/* For client/files, once connected. */
struct file_task file_task_of(const struct invocation *call);

/* For the command, or for paramctl if that is NULL. */
void print_help(const struct command *command);

#endif
