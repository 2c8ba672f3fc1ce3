/* Ctrl-C, SIGTERM and SIGHUP, for a command that must stop in good order and say how far it got. */
#ifndef CLI_INTERRUPTION_H
#define CLI_INTERRUPTION_H

#include "common/error.h"

/* From now on they cancel the library's calls, in place of ending the process. */
void interruption_catch(void);

/* For paramd_connect_options. */
bool interruption_came(void *unused);

/* For between calls, since one that is answered quickly never asks. */
bool interruption_check(struct error *error);

/* Dies of the signal, if there was one, so that a shell stops its script too. */
void interruption_pass_on(void);

#endif
