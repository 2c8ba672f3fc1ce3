/*
 * The arithmetic, which knows nothing of paramd: the mean of a text's word embeddings goes through
 * a linear layer and a softmax.
 */
#ifndef EXAMPLES_MODEL_H
#define EXAMPLES_MODEL_H

#include "corpus.h"

/* The linear layer has a row for each class: its weights, and then its bias. */
enum { EMBEDDING_WIDTH = 64, LINEAR_WIDTH = EMBEDDING_WIDTH + 1 };

struct tensor {
    float *values;
    float *gradient;
    size_t count; /* of elements in each */
};

/* Some examples, with room for the weights that they need. */
struct minibatch {
    struct example *examples;
    size_t example_count; /* 0 when there are none left */
    size_t class_count;
    int32_t *words; /* those of all examples in a row, with repeats */
    size_t word_count;
    struct tensor embeddings; /* a row for each of `words` */
    struct tensor linear;
};

struct minibatch minibatch_new(const struct example *examples, size_t count, size_t class_count);
void minibatch_free(struct minibatch *batch);

/* Fills in the gradients of the mean cross-entropy, and returns that. Once for each minibatch. */
double model_backpropagate(struct minibatch *batch);

size_t model_count_correct(const struct minibatch *batch);

#endif
