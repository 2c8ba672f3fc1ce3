#ifndef EXAMPLES_TRAIN_H
#define EXAMPLES_TRAIN_H

#include <paramd.h>

#include "corpus.h"
#include "options.h"

/* Does one worker's part of the training, and prints its loss after each epoch. */
void train(paramd_client *client, const struct corpus *corpus, const struct options *options);

#endif
