/* Values as people read them. */
#ifndef CLI_FORMAT_H
#define CLI_FORMAT_H

#include "client/files/phrase.h"

struct phrase format_number(double number); /* as short as reads back exactly */
struct phrase format_bytes(uint64_t bytes);
struct phrase format_duration(double seconds);
struct phrase format_time(double seconds);                 /* since 1970, in UTC */
struct phrase format_steps(uint64_t least, uint64_t most); /* "11", or "1..11" if shards differ */

/* With '?' for control characters and broken UTF-8, which neither a terminal nor JSON can take. */
struct phrase format_printable(const char *text);

/* The same, and with <U+XXXX> for what would reorder the line around it. Not for JSON. */
struct phrase format_shown(const char *text);

#endif
