#include "tests/support/credentials.h"

#include <stdio.h>
#include <string.h>

#include "tests/support/cluster.h"

void credentials_make(struct test_credentials *made, const char *dir)
{
    test_address address;
    free_address(address);
    char name[64];
    snprintf(name, sizeof name, "IP:%.*s", (int)strcspn(address, ":"), address);
    struct process_output output =
        process_run((const char *[]){SOURCE("tests/support/make_credentials.sh"), dir, name, NULL});
    if (output.status != 0)
        die("cannot make credentials: %s", output.err);
    process_output_free(&output);

    const struct {
        char *path;
        const char *name;
    } files[] = {{made->ca, "ca.crt"},
                 {made->shard_cert, "shard.crt"},
                 {made->shard_key, "shard.key"},
                 {made->client_cert, "client.crt"},
                 {made->client_key, "client.key"},
                 {made->reader_token, "reader.token"},
                 {made->worker_token, "worker.token"},
                 {made->admin_token, "admin.token"}};
    for (size_t i = 0; i < sizeof files / sizeof *files; i++)
        snprintf(files[i].path, sizeof(test_path), "%s/%s", dir, files[i].name);
}

struct paramd_connect_options credentials_options(const struct test_credentials *made,
                                                  const char *token_file)
{
    return (struct paramd_connect_options){.ca_file = made->ca,
                                           .cert_file = made->client_cert,
                                           .key_file = made->client_key,
                                           .token_file = token_file};
}
