/* A text classifier on paramd. To learn the API, read this file, train.c and evaluate.c. */
#include <stdio.h>

#include "evaluate.h"
#include "must.h"
#include "train.h"

static void print_corpus(const struct corpus *corpus)
{
    printf("%zu training lines, %zu held out, %zu words, %zu classes\n", corpus->training_count,
           corpus->held_out_count, corpus->vocabulary_size, corpus->class_count);
}

static void print_shards(paramd_client *client)
{
    struct paramd_cluster_status *status;
    struct paramd_error error;
    must(paramd_status(client, &status, &error), &error);
    for (size_t i = 0; i < status->shard_count; i++) {
        const struct paramd_shard_status *shard = status->shards[i];
        if (shard->code != PARAMD_OK)
            errx(EXIT_FAILURE, "%s", shard->problem);
        printf("shard %zu at %s: %s kernels\n", i, shard->address, shard->instruction_set);
    }
    paramd_free(status);
}

int main(int argc, char **argv)
{
    setlinebuf(stdout); /* so that progress shows through a pipe too */
    struct options options = options_parse(argc, argv);
    struct corpus corpus = corpus_read(options.path);

    paramd_client *client;
    struct paramd_error error;
    must(paramd_connect(options.server, NULL, &client, &error), &error);
    if (options.evaluate) {
        printf("held-out accuracy: %.3f\n", evaluate(client, &corpus, options.batch_size));
    } else {
        if (options.worker == 0) {
            print_corpus(&corpus);
            print_shards(client);
        }
        train(client, &corpus, &options);
    }
    paramd_close(client);
    corpus_free(&corpus);
    return EXIT_SUCCESS;
}
