/* One frame of top, on standard output. */
#ifndef TOP_VIEWS_H
#define TOP_VIEWS_H

#include "client/cli/top/monitor.h"

/* Whether each frame takes the place of the one before. */
bool screen_is_live(void);

void screen_draw(const struct monitor *monitor);
json_t *frame_json(const struct monitor *monitor);

#endif
