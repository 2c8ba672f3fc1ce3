/* A serving client: it opens the variables that the workers made, and only pulls. */
#include "evaluate.h"

#include "model.h"
#include "must.h"

static paramd_variable *open_trained(paramd_client *client, const char *name, size_t rows)
{
    paramd_variable *variable;
    struct paramd_error error;
    enum paramd_code code = paramd_open(client, name, &variable, &error);
    if (code == PARAMD_NOT_FOUND)
        errx(EXIT_FAILURE, "%s; run 'classifier train' first", error.message);
    must(code, &error);
    if (paramd_variable_rows(variable) != rows)
        errx(EXIT_FAILURE, "'%s' has %zu rows, not %zu: the model was trained on another file",
             name, (size_t)paramd_variable_rows(variable), rows);
    return variable;
}

double evaluate(paramd_client *client, const struct corpus *corpus, size_t batch_size)
{
    paramd_variable *embeddings = open_trained(client, "embeddings", corpus->vocabulary_size);
    paramd_variable *linear = open_trained(client, "linear", corpus->class_count);
    size_t correct = 0;
    for (size_t start = 0; start < corpus->held_out_count; start += batch_size) {
        size_t left = corpus->held_out_count - start;
        struct minibatch batch = minibatch_new(
            &corpus->held_out[start], left < batch_size ? left : batch_size, corpus->class_count);
        struct paramd_pull_item pulls[] = {
            {embeddings, paramd_ids32(batch.words, batch.word_count), batch.embeddings.values,
             batch.embeddings.count},
            {linear, .values = batch.linear.values, .count = batch.linear.count},
        };
        struct paramd_error error;
        must(paramd_pull(client, pulls, 2, &error), &error);
        correct += model_count_correct(&batch);
        minibatch_free(&batch);
    }
    return (double)correct / (double)corpus->held_out_count;
}
