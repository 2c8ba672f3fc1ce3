/* Two shards, a client of them, and an empty working directory in which to run paramctl. */
#ifndef SYSTEM_PARAMCTL_FIXTURE_H
#define SYSTEM_PARAMCTL_FIXTURE_H

#include "tests/support/cluster.h"
#include "tests/support/suite.h"

extern struct test_cluster cluster;
extern paramd_client *client;

void add_paramctl_fixture(TCase *tests);

/*
 * Runs a line of shell, and checks its exit status. The output lasts until the next call.
 * $PARAMCTL is the bare program. `paramctl` talks to the cluster, and waits for it for far longer
 * than the usual 2 s unless the line gives a --timeout.
 */
__attribute__((format(printf, 2, 3))) const struct process_output *shell(int status,
                                                                         const char *format, ...);

/* That the line ends with `status`, having printed nothing but an error that contains `cause`. */
void assert_refused(const char *line, int status, const char *cause);

#endif
