#include "tests/system/shared_daemons.h"

static struct test_cluster one_shard, three_shards;

/* Check's own process runs these. It must not connect: gRPC does not survive a fork. */
static void start_daemons(void)
{
    cluster_start(&one_shard, 1, (const char *[]){"--threads", "1", NULL});
    cluster_start(&three_shards, 3, (const char *[]){"--threads", "2", NULL});
}

static void stop_daemons(void)
{
    cluster_stop(&one_shard);
    cluster_stop(&three_shards);
}

void share_daemons(TCase *tests)
{
    tcase_add_unchecked_fixture(tests, start_daemons, stop_daemons);
}

/* Dropping comes first, so that a test that fails cannot fail the next. */
void join(size_t shards)
{
    ck_assert(shards == 1 || shards == 3);
    client = cluster_connect(shards == 1 ? &one_shard : &three_shards,
                             &(struct paramd_connect_options){.timeout = 120});
    struct paramd_listing *listing;
    assert_ok(paramd_list(client, &listing, &last_error));
    for (size_t i = 0; i < listing->count; i++)
        assert_ok(paramd_drop(client, listing->variables[i]->definition->name, &last_error));
    paramd_free(listing);
}

void leave(void)
{
    paramd_close(client);
}
