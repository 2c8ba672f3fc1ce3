#ifndef EXAMPLES_EVALUATE_H
#define EXAMPLES_EVALUATE_H

#include <paramd.h>

#include "corpus.h"

/* The share of held-out lines that the model in the cluster labels correctly. */
double evaluate(paramd_client *client, const struct corpus *corpus, size_t batch_size);

#endif
