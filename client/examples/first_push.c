/* first_push [ADDRESS]: creates a table, pushes a sparse gradient and pulls the rows back. */
#include <paramd.h>
#include <stdio.h>

static enum paramd_code first_push(paramd_client *client, struct paramd_error *error)
{
    struct paramd_definition definition = {
        .name = "first",
        .shape = (int64_t[]){1000, 2},
        .rank = 2,
        .rule = "sgd",
        .options = (struct paramd_option[]){{"lr", 0.5}},
        .option_count = 1,
    };
    paramd_variable *table;
    if (paramd_create(client, &definition, &table, error))
        return error->code;

    struct paramd_rows rows = paramd_ids64((int64_t[]){7, 3}, 2);
    float gradient[4] = {1, 2, 3, 4};
    float weights[4];
    struct paramd_push_item push = {table, rows, gradient, .count = 4};
    struct paramd_pull_item pull = {table, rows, weights, .count = 4};
    if (paramd_push(client, &push, 1, error) || paramd_pull(client, &pull, 1, error))
        return error->code;
    printf("row 7 is %g %g\n", weights[0], weights[1]);
    return PARAMD_OK;
}

int main(int argc, char **argv)
{
    paramd_client *client;
    struct paramd_error error;
    bool failed = paramd_connect(argc > 1 ? argv[1] : NULL, NULL, &client, &error) ||
                  first_push(client, &error);
    if (failed)
        fprintf(stderr, "%s\n", error.message);
    paramd_close(client);
    return failed;
}
