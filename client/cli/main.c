/* paramctl, the command-line client: runs one command, and reports how it went. */
#include <signal.h>
#include <stdlib.h>

#include "client/cli/command.h"
#include "client/cli/format.h"
#include "client/cli/interruption.h"
#include "client/cli/json_line.h"

enum { EXIT_USAGE = 2 };

static void *allocate_json(size_t size)
{
    return allocated(malloc(size));
}

static bool run(struct invocation *call, struct error *error)
{
    if (flag_value(call, "help"))
        print_help(call->command);
    else if (!flag_value(call, "version"))
        return call->command->run(call, error);
    else if (call->json)
        json_object_set_new(call->json, "version", json_string(paramd_version()));
    else
        printf("paramctl %s\n", paramd_version());
    return true;
}

static void report_failure(const struct invocation *call, const struct error *error)
{
    struct phrase message = format_printable(error->message);
    if (call->json) {
        json_object_set_new(
            call->json, "error",
            json_pack("{ss ss}", "code", failure_name(error->code), "message", message.text));
        return;
    }
    fflush(stdout); /* so that the error comes last */
    fprintf(stderr, "paramctl: %s\n", format_shown(message.text).text);
    if (error->code == ERROR_USAGE)
        fprintf(stderr, "Try 'paramctl %s%s--help'.\n", call->command ? call->command->name : "",
                call->command ? " " : "");
}

static bool flush_output(void)
{
    if (fflush(stdout) == 0 && !ferror(stdout))
        return true;
    perror("paramctl: cannot write to standard output");
    return false;
}

int main(int argc, char **argv)
{
    signal(SIGXFSZ, SIG_IGN); /* so that a write past the limit fails like any other */
    json_set_alloc_funcs(allocate_json, free);

    struct invocation call;
    struct error error;
    bool ok = invocation_parse(&call, argc, argv, &error);
    call.json = flag_value(&call, "json") ? json_object() : NULL;
    ok = ok && run(&call, &error);
    if (!ok)
        report_failure(&call, &error);
    if (json_object_size(call.json))
        json_line_print(json_incref(call.json));
    json_decref(call.json);
    paramd_close(call.client);
    invocation_free(&call);
    if (!flush_output())
        return EXIT_FAILURE;
    if (ok)
        return EXIT_SUCCESS;
    interruption_pass_on();
    return error.code == ERROR_USAGE ? EXIT_USAGE : EXIT_FAILURE;
}
