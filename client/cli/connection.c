/* Reaching the cluster that --server names. */
#include <stdlib.h>
#include <string.h>

#include "client/cli/command.h"
#include "client/cli/interruption.h"
#include "client/cli/parse.h"
#include "common/address.h"
#include "common/limits.h"

/* The library waits out its timeout for a cluster that is still starting. A person would not. */
enum { BRIEF_SECONDS = 2 };

bool succeeded(const struct invocation *call, enum paramd_code code, struct error *error)
{
    return !code || fail(error, (enum error_code)code, "%s", call->problem.message);
}

static bool check_server(const char *server, struct error *error)
{
    size_t count = 0;
    for (size_t length; server && ((length = address_list_next(&server)) || !count);
         server += length) {
        char *address = allocated(strndup(server, length));
        bool ok = address_parse(address, false, &(struct address){0}, error);
        free(address);
        if (!ok) {
            error->code = ERROR_USAGE;
            return fail_within(error, "--server");
        }
        count++;
    }
    return true;
}

/* --timeout overrides the options. */
static bool connect_with(struct invocation *call, struct paramd_connect_options options,
                         struct error *error)
{
    const char *usual = getenv("PARAMD_SERVER");
    const char *server = flag_value(call, "server");
    if (!server && usual && usual[0])
        server = usual;
    options.interrupted = interruption_came;
    options.ca_file = flag_value(call, "ca-file");
    options.cert_file = flag_value(call, "cert-file");
    options.key_file = flag_value(call, "key-file");
    options.token_file = flag_value(call, "token-file");
    return check_server(server, error) && parse_seconds(call, "timeout", &options.timeout, error) &&
           succeeded(call, paramd_connect(server, &options, &call->client, &call->problem), error);
}

bool connect_lazily(struct invocation *call, struct error *error)
{
    struct paramd_connect_options options = {.timeout = BRIEF_SECONDS, .lazy = true};
    return connect_with(call, options, error);
}

bool connect_cluster(struct invocation *call, struct error *error)
{
    struct paramd_connect_options options = {.connect_timeout =
                                                 flag_value(call, "timeout") ? 0 : BRIEF_SECONDS};
    return connect_with(call, options, error);
}

bool connect_to_variable(struct invocation *call, paramd_variable **variable, struct error *error)
{
    const char *name = call->operands[0];
    return connect_cluster(call, error) &&
           succeeded(call, paramd_open(call->client, name, variable, &call->problem), error);
}

struct file_task file_task_of(const struct invocation *call)
{
    return (struct file_task){call->client, interruption_came};
}
