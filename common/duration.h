#ifndef COMMON_DURATION_H
#define COMMON_DURATION_H

#include <stdbool.h>

/* A number of seconds, or numbers with falling units of d, h, m, s and ms: 90, 1.5h or 1h30m. */
bool duration_parse(const char *text, double *seconds);

#endif
