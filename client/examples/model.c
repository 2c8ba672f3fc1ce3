#include "model.h"

#include <math.h>
#include <string.h>

#include "must.h"

static struct tensor tensor_new(size_t count)
{
    return (struct tensor){must_allocate(count, sizeof(float)), must_allocate(count, sizeof(float)),
                           count};
}

struct minibatch minibatch_new(const struct example *examples, size_t count, size_t class_count)
{
    struct minibatch batch = {must_allocate(count, sizeof *examples), count, class_count};
    memcpy(batch.examples, examples, count * sizeof *examples);
    for (size_t i = 0; i < count; i++)
        batch.word_count += examples[i].word_count;
    int32_t *end = batch.words = must_allocate(batch.word_count, sizeof *end);
    for (size_t i = 0; i < count; i++)
        end = mempcpy(end, examples[i].words, examples[i].word_count * sizeof *end);
    batch.embeddings = tensor_new(batch.word_count * EMBEDDING_WIDTH);
    batch.linear = tensor_new(class_count * LINEAR_WIDTH);
    return batch;
}

void minibatch_free(struct minibatch *batch)
{
    free(batch->examples);
    free(batch->words);
    free(batch->embeddings.values);
    free(batch->embeddings.gradient);
    free(batch->linear.values);
    free(batch->linear.gradient);
}

static void add_scaled(float *restrict sum, const float *restrict row, float scale, size_t width)
{
    for (size_t i = 0; i < width; i++)
        sum[i] += scale * row[i];
}

/* The mean of `count` rows from `first` on, and then a 1 that multiplies the bias. */
static void find_features(const struct minibatch *batch, size_t first, size_t count,
                          float features[LINEAR_WIDTH])
{
    memset(features, 0, EMBEDDING_WIDTH * sizeof *features);
    for (size_t row = first; row < first + count; row++)
        add_scaled(features, &batch->embeddings.values[row * EMBEDDING_WIDTH], 1 / (float)count,
                   EMBEDDING_WIDTH);
    features[EMBEDDING_WIDTH] = 1;
}

/* Scores every class, and returns the best. */
static size_t find_scores(const struct minibatch *batch, const float *features, float *scores)
{
    size_t best = 0;
    for (size_t label = 0; label < batch->class_count; label++) {
        float score = 0;
        for (size_t i = 0; i < LINEAR_WIDTH; i++)
            score += batch->linear.values[label * LINEAR_WIDTH + i] * features[i];
        scores[label] = score;
        if (score > scores[best])
            best = label;
    }
    return best;
}

/* Shifted by the largest score, so that expf cannot overflow. */
static float log_sum_exp(const float *scores, size_t count, float largest)
{
    float sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += expf(scores[i] - largest);
    return largest + logf(sum);
}

static float backpropagate_example(struct minibatch *batch, const struct example *example,
                                   size_t first_row, float *scores)
{
    float features[LINEAR_WIDTH];
    find_features(batch, first_row, example->word_count, features);
    size_t best = find_scores(batch, features, scores);
    float normalizer = log_sum_exp(scores, batch->class_count, scores[best]);

    float mean_gradient[EMBEDDING_WIDTH] = {0};
    for (size_t label = 0; label < batch->class_count; label++) {
        float target = (int32_t)label == example->label ? 1 : 0;
        float slope = (expf(scores[label] - normalizer) - target) / (float)batch->example_count;
        size_t offset = label * LINEAR_WIDTH;
        add_scaled(&batch->linear.gradient[offset], features, slope, LINEAR_WIDTH);
        add_scaled(mean_gradient, &batch->linear.values[offset], slope, EMBEDDING_WIDTH);
    }
    for (size_t row = first_row; row < first_row + example->word_count; row++)
        add_scaled(&batch->embeddings.gradient[row * EMBEDDING_WIDTH], mean_gradient,
                   1 / (float)example->word_count, EMBEDDING_WIDTH);
    return normalizer - scores[example->label];
}

double model_backpropagate(struct minibatch *batch)
{
    float *scores = must_allocate(batch->class_count, sizeof *scores);
    double loss = 0;
    for (size_t i = 0, row = 0; i < batch->example_count; i++) {
        loss += backpropagate_example(batch, &batch->examples[i], row, scores);
        row += batch->examples[i].word_count;
    }
    free(scores);
    return loss / (double)batch->example_count;
}

size_t model_count_correct(const struct minibatch *batch)
{
    float *scores = must_allocate(batch->class_count, sizeof *scores);
    size_t correct = 0;
    for (size_t i = 0, row = 0; i < batch->example_count; i++) {
        const struct example *example = &batch->examples[i];
        float features[LINEAR_WIDTH];
        find_features(batch, row, example->word_count, features);
        correct += (int32_t)find_scores(batch, features, scores) == example->label;
        row += example->word_count;
    }
    free(scores);
    return correct;
}
