/* A worker: it computes gradients, while the shards hold the weights and run the optimizers. */
#include "train.h"

#include <stdio.h>
#include <time.h>

#include "must.h"
#include "schedule.h"

struct variables {
    paramd_variable *embeddings;
    paramd_variable *linear;
};

/* Every worker calls this. The first creates the variable, and the others get the same one. */
static paramd_variable *create(paramd_client *client, const char *name, size_t rows, size_t width,
                               const char *rule, const struct options *options)
{
    struct paramd_definition definition = {
        .name = name,
        .shape = (int64_t[]){(int64_t)rows, (int64_t)width},
        .rank = 2,
        .init = {PARAMD_INIT_NORMAL, .stddev = 0.01},
        .seed = options->seed,
        .rule = rule,
        .options = &(struct paramd_option){"lr", options->lr},
        .option_count = 1,
    };
    paramd_variable *variable;
    struct paramd_error error;
    must(paramd_create(client, &definition, &variable, &error), &error);
    return variable;
}

/*
 * One round trip pushes the gradients of `done`, if any, and then pulls the weights for `next`.
 * The embeddings go by id, and the library merges repeats. The linear layer goes whole.
 */
static void exchange(paramd_client *client, const struct variables *variables,
                     const struct minibatch *done, struct minibatch *next)
{
    struct paramd_push_item pushes[] = {
        {variables->embeddings, paramd_ids32(done->words, done->word_count),
         done->embeddings.gradient, done->embeddings.count},
        {variables->linear, .gradient = done->linear.gradient, .count = done->linear.count},
    };
    struct paramd_pull_item pulls[] = {
        {variables->embeddings, paramd_ids32(next->words, next->word_count),
         next->embeddings.values, next->embeddings.count},
        {variables->linear, .values = next->linear.values, .count = next->linear.count},
    };
    struct paramd_batch batch = {
        .pushes = pushes,
        .push_count = done->example_count ? 2 : 0,
        .pulls = pulls,
        .pull_count = next->example_count ? 2 : 0,
    };
    struct paramd_error error;
    must(paramd_run(client, &batch, &error), &error);
}

static double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void train(paramd_client *client, const struct corpus *corpus, const struct options *options)
{
    struct variables variables = {
        create(client, "embeddings", corpus->vocabulary_size, EMBEDDING_WIDTH, "lazy_adam",
               options),
        create(client, "linear", corpus->class_count, LINEAR_WIDTH, "adam", options),
    };
    struct schedule schedule = schedule_new(corpus, options);
    struct minibatch current = schedule_next(&schedule);
    exchange(client, &variables, &(struct minibatch){0}, &current);

    for (size_t epoch = 1; current.example_count; epoch++) {
        double loss = 0;
        for (size_t step = 0; step < schedule.steps_per_epoch; step++) {
            loss += model_backpropagate(&current);
            struct minibatch next = schedule_next(&schedule);
            double start = seconds_now();
            exchange(client, &variables, &current, &next);
            /* This is all that a worker sees of a failover. */
            double waited = seconds_now() - start;
            if (waited > options->pause_seconds)
                printf("worker %zu: paused for %.2f s, at step %zu of %zu in epoch %zu\n",
                       options->worker, waited, step + 1, schedule.steps_per_epoch, epoch);
            minibatch_free(&current);
            current = next;
        }
        printf("worker %zu: epoch %zu of %zu, loss %.3f\n", options->worker, epoch, options->epochs,
               loss / (double)schedule.steps_per_epoch);
    }
    minibatch_free(&current);
    schedule_free(&schedule);
}
