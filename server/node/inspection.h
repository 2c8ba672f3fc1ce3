/* What a primary finds wrong with the other nodes, for `paramctl doctor` and the metrics. */
#ifndef NODE_INSPECTION_H
#define NODE_INSPECTION_H

#include "server/map/view.h"

void inspection_run(const struct settings *settings, const struct node_record *own,
                    const struct view *view);

#endif
