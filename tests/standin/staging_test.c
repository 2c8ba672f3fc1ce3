/* How requests become copies and launches, with requests larger than libparamd would send. */
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/clock.h"
#include "server/shard/data.h"
#include "server/shard/variables.h"
#include "tests/support/suite.h"

static struct device *device;
static struct shard *shard;
static struct error error;

static void on_fault(const char *message)
{
    ck_abort_msg("%s", message);
}

static void open_shard(void)
{
    device = cuda_device_open(0, 1, on_fault, &error);
    struct store_config config = {.device = device, .clock = clock_now};
    cluster_map_init(&config.map, 1);
    shard = shard_new(&config, 1);
}

static void close_shard(void)
{
    shard_free(shard);
    device->close(device);
}

static void create(const char *name, const char *rule, int64_t rows, int64_t width,
                   enum locking locking)
{
    struct create_request request = {.definition.locking = locking};
    struct definition *definition = &request.definition;
    ck_assert(definition_set_name(definition, name, &error) &&
              definition_set_shape(definition, (int64_t[]){rows, width}, 2, &error) &&
              optimizer_init(&definition->optimizer, rule, false, &(struct named_option){"lr", 1},
                             1, &error) &&
              definition_finish(definition, &error) &&
              shard_create(shard, &request, &(struct create_result){0}, &error));
}

/* Gives its output. */
static float *run(bool (*verb)(struct shard *, struct data_request *, struct error *),
                  const struct item *items, size_t count, const float *input, size_t elements)
{
    struct arena arena = {0};
    struct data_request request = {{0}, items, count, input, elements * sizeof *input, &arena};
    ck_assert_msg(verb(shard, &request, &error), "%s", error.message);
    arena_free(&arena);
    return request.output;
}

static float *counting(size_t count)
{
    float *values = calloc(count, sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = (float)i;
    return values;
}

static void assert_multiples(float *values, size_t count, float factor)
{
    size_t i = 0;
    while (i < count && values[i] == factor * (float)i)
        i++;
    ck_assert_msg(i == count, "element %zu is %g", i, values[i]);
    free(values);
}

/* Past the jobs of one stage, in the second case. */
START_TEST(many_small_variables_share_a_launch_for_each_rule)
{
    enum { MOST = 700, WIDTH = 37 };
    size_t count = _i ? MOST : 200;
    static char names[MOST][24];
    static struct item items[MOST];
    for (size_t i = 0; i < count; i++) {
        snprintf(names[i], sizeof names[i], "%zu", i);
        create(names[i], i % 2 ? "sgd" : "momentum", 1, WIDTH, LOCKING_MUTEX);
        items[i].rows.variable = names[i];
    }
    float *gradient = counting(count * WIDTH);
    uint64_t before = standin_launches();
    run(shard_push, items, count, gradient, count * WIDTH);
    ck_assert_uint_eq(standin_launches() - before, _i ? 4 : 2);
    assert_multiples(run(shard_pull, items, count, NULL, 0), count * WIDTH, -1);
    ck_assert_uint_eq(standin_launches() - before, _i ? 6 : 3);
    free(gradient);
}
END_TEST

START_TEST(writes_to_one_variable_keep_their_order_across_stages)
{
    enum { ROWS = 100001, WIDTH = 3, ELEMENTS = ROWS * WIDTH };
    create("x", "sgd", ROWS, WIDTH, (enum locking)_i);
    struct item items[] = {{{"x"}, .kind = WRITE_ADD},
                           {{"x"}, .kind = WRITE_ASSIGN},
                           {{"x"}, .kind = WRITE_ADD},
                           {{"x"}, .kind = WRITE_ADD, .return_values = true}};
    float *values = counting(COUNT(items) * ELEMENTS);
    for (size_t i = 1; i < COUNT(items); i++)
        memcpy(values + i * ELEMENTS, values, ELEMENTS * sizeof *values);
    assert_multiples(run(shard_write, items, COUNT(items), values, COUNT(items) * ELEMENTS),
                     ELEMENTS, 3);
    free(values);
}
END_TEST

/* Its zero gradients go to the rows between the ids. A second step for a row would move it on. */
START_TEST(a_sparse_push_to_a_whole_table_spans_stages)
{
    enum { IDS = 150000, WIDTH = 2 };
    create("x", "adam", 2 * IDS, WIDTH, LOCKING_MUTEX);
    int64_t *ids = calloc(IDS, sizeof *ids);
    float *gradient = calloc(IDS * WIDTH, sizeof *gradient);
    for (size_t i = 0; i < IDS; i++) {
        ids[i] = 2 * (int64_t)(IDS - 1 - i);
        gradient[i * WIDTH] = gradient[i * WIDTH + 1] = i % 3 ? 1 : -1;
    }
    struct item item = {{"x", .has_ids = true, .ids = ids, IDS}};
    run(shard_push, &item, 1, gradient, IDS * WIDTH);
    float *x = run(shard_pull, &(struct item){{"x"}}, 1, NULL, 0);
    for (size_t i = 0; i < IDS; i++) {
        assert_close(x[ids[i] * WIDTH + 1], -gradient[i * WIDTH], 1e-5);
        assert_close(x[(ids[i] + 1) * WIDTH], 0, 0);
    }
    free(x);
    free(gradient);
    free(ids);
}
END_TEST

enum { CHUNKS = 16, CHUNK_ROWS = 64, CHUNK_WIDTH = 1024, CHUNK = CHUNK_ROWS * CHUNK_WIDTH };

static void push_chunk(const float *gradient, uint64_t chunk)
{
    struct item item = {{"x", .has_range = true, chunk * CHUNK_ROWS, (chunk + 1) * CHUNK_ROWS},
                        .goes_on = chunk + 1 < CHUNKS};
    run(shard_push, &item, 1, gradient + chunk * CHUNK, CHUNK);
}

/* They are 4 MiB, so the first stage is needed again only for the last. */
START_TEST(only_the_last_chunks_of_a_push_wait_for_the_gpu)
{
    create("x", "sgd", CHUNKS * CHUNK_ROWS, CHUNK_WIDTH, (enum locking)_i);
    float *gradient = counting(CHUNKS * CHUNK);
    uint64_t before = standin_waits();
    for (uint64_t chunk = 0; chunk + 1 < CHUNKS; chunk++)
        push_chunk(gradient, chunk);
    ck_assert_uint_eq(standin_waits(), before);
    push_chunk(gradient, CHUNKS - 1);
    ck_assert_uint_eq(standin_waits() - before, 3);
    free(gradient);
    assert_multiples(run(shard_pull, &(struct item){{"x"}}, 1, NULL, 0), CHUNKS * CHUNK, -1);
}
END_TEST

START_TEST(another_lane_comes_after_a_chunk_that_lags)
{
    create("x", "sgd", CHUNKS * CHUNK_ROWS, CHUNK_WIDTH, (enum locking)_i);
    float *gradient = counting(CHUNK);
    push_chunk(gradient, 0);
    struct batch *same_lane = device->begin(device, &error);
    struct item item = {{"x", .has_range = true, 0, CHUNK_ROWS}};
    assert_multiples(run(shard_pull, &item, 1, NULL, 0), CHUNK, -1);
    device->end(same_lane);
    free(gradient);
}
END_TEST

/* The stand-in copies as late as it may, so a change shows where the GPU has read from. */
START_TEST(pinned_input_is_read_where_it_is_until_the_passes_are_awaited)
{
    create("x", "sgd", CHUNKS * CHUNK_ROWS, CHUNK_WIDTH, LOCKING_MUTEX);
    float *ring = calloc(CHUNK, sizeof *ring), *gradient = counting(CHUNK);
    ck_assert(device->pin(device, ring, CHUNK * sizeof *ring));
    push_chunk(ring, 0);
    memcpy(ring, gradient, CHUNK * sizeof *ring);
    device->await_passes(device);
    memset(ring, 0, CHUNK * sizeof *ring);
    struct item item = {{"x", .has_range = true, 0, CHUNK_ROWS}};
    assert_multiples(run(shard_pull, &item, 1, NULL, 0), CHUNK, -1);
    device->unpin(device, ring);
    free(ring);
    free(gradient);
}
END_TEST

/* The other tests can find a missing wait only if this holds. */
START_TEST(the_stand_in_does_nothing_until_it_is_waited_for)
{
    cudaStream_t up;
    cudaStream_t down;
    cudaEvent_t sent;
    void *there;
    char *here;
    ck_assert(!cudaStreamCreateWithFlags(&up, cudaStreamNonBlocking) &&
              !cudaStreamCreateWithFlags(&down, cudaStreamNonBlocking) &&
              !cudaEventCreateWithFlags(&sent, cudaEventDisableTiming) && !cudaMalloc(&there, 1) &&
              !cudaMallocHost((void **)&here, 2));
    here[0] = 7;
    ck_assert(!cudaMemcpyAsync(there, here, 1, cudaMemcpyHostToDevice, up) &&
              !cudaEventRecord(sent, up) &&
              !cudaMemcpyAsync(here + 1, there, 1, cudaMemcpyDeviceToHost, down) &&
              !cudaStreamSynchronize(down));
    ck_assert_int_ne(here[1], 7);
    ck_assert(!cudaStreamWaitEvent(down, sent, 0) &&
              !cudaMemcpyAsync(here + 1, there, 1, cudaMemcpyDeviceToHost, down));
    ck_assert_int_ne(here[1], 7);
    ck_assert(!cudaStreamSynchronize(down));
    ck_assert_int_eq(here[1], 7);
    ck_assert(!cudaEventDestroy(sent) && !cudaFree(there) && !cudaFreeHost(here));
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, open_shard, close_shard);
    tcase_add_loop_test(tests, many_small_variables_share_a_launch_for_each_rule, 0, 2);
    tcase_add_loop_test(tests, writes_to_one_variable_keep_their_order_across_stages, 0,
                        LOCKING_COUNT);
    tcase_add_test(tests, a_sparse_push_to_a_whole_table_spans_stages);
    tcase_add_loop_test(tests, only_the_last_chunks_of_a_push_wait_for_the_gpu, 0, LOCKING_COUNT);
    tcase_add_loop_test(tests, another_lane_comes_after_a_chunk_that_lags, 0, LOCKING_COUNT);
    tcase_add_test(tests, pinned_input_is_read_where_it_is_until_the_passes_are_awaited);
    tcase_add_test(tests, the_stand_in_does_nothing_until_it_is_waited_for);
}
