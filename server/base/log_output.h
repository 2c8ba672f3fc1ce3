/*
 * Standard error, for the log. A thread of its own writes there, so that nothing else waits for a
 * reader that has stopped reading, or for a disk.
 */
#ifndef SERVER_BASE_LOG_OUTPUT_H
#define SERVER_BASE_LOG_OUTPUT_H

#include <stdbool.h>

/* Until this, or if it has no thread, callers write for themselves. */
void log_output_start(void);

/*
 * The line has usually been written on return, so a crash does not lose it. False if it is dropped,
 * because too much is waiting already.
 */
bool log_output(const char *line);

/* Before the process exits. It gives up after some seconds. */
void log_flush(void);

#endif
