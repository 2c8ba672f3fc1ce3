#include "tests/system/paramctl_fixture.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

struct test_cluster cluster;
paramd_client *client;

static char directory[] = P_tmpdir "/paramctl-XXXXXX";
static struct process_output last_output;

static void set_up(void)
{
    ck_assert(mkdtemp(directory) && chdir(directory) == 0);
    cluster_start(&cluster, 2, NULL);
    client = cluster_connect(&cluster, NULL);
    setenv("PARAMCTL", relocated(BUILT("paramctl")), 1);
    setenv("SERVER", cluster.address[0], 1);
}

static void tear_down(void)
{
    paramd_close(client);
    cluster_stop(&cluster);
    shell(0, "rm -r '%s'", directory);
    process_output_free(&last_output);
}

void add_paramctl_fixture(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
}

const struct process_output *shell(int status, const char *format, ...)
{
    static const char script[] =
        "paramctl() { \"$PARAMCTL\" --server \"$SERVER\" --timeout 120 \"$@\"; }\n"
        "set -e; eval \"$1\"";
    char *line;
    va_list values;
    va_start(values, format);
    ck_assert_int_ge(vasprintf(&line, format, values), 0);
    va_end(values);
    process_output_free(&last_output);
    last_output = process_run((const char *[]){"/bin/sh", "-c", script, "sh", line, NULL});
    /* A sanitizer's report also exits with 1. */
    ck_assert_msg(last_output.status == status && !strstr(last_output.err, "Sanitizer") &&
                      !strstr(last_output.err, "runtime error"),
                  "%.300s\nexited with %d: %.500s%.2000s", line, last_output.status,
                  last_output.out, last_output.err);
    free(line);
    return &last_output;
}

void assert_refused(const char *line, int status, const char *cause)
{
    const struct process_output *output = shell(status, "%s", line);
    assert_contains(output->err, cause);
    ck_assert_str_eq(output->out, "");
}
