/* The example classifier, run as its users run it, against real daemons. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/support/cluster.h"
#include "tests/support/suite.h"

enum { LINES = 400, CLASSES = 4, WORDS_PER_CLASS = 5, LONG_LINE_PADDING = 200000 };

static const char classifier[] = BUILT("client/examples/classifier");

/* Ways to write the same lines. */
struct form {
    const char *start;
    const char *before_text;
    const char *newline;
    const char *last_newline;
    const char *stem; /* of the words on odd lines */
    int padding;      /* spaces in the first line */
};

#define STEM "caf\u00e9"

static const struct form clean = {"", "\t", "\n", "\n", STEM};

static const struct form messy_forms[] = {
    {"\xEF\xBB\xBF", "\t", "\r\n", "\r\n", STEM},
    {"\n", " \t ", "\n\n \t\r\n", "", STEM},
    {"", "\t", "\n", "\n", "CAFE\u0301", LONG_LINE_PADDING},
};

/* A file in memory, which child processes inherit, so that a failing test leaves nothing behind. */
struct data {
    int fd;
    char path[32];
};

static struct data data_new(void)
{
    struct data data = {memfd_create("data", 0)};
    ck_assert_int_ge(data.fd, 0);
    snprintf(data.path, sizeof data.path, "/dev/fd/%d", data.fd);
    return data;
}

/* A line has a word of its class and one of noise. One to be held out also has a word of its own.
 */
static struct data generate(const struct form *form)
{
    struct data data = data_new();
    uint64_t state = 1;
    dprintf(data.fd, "%s", form->start);
    for (int line = 1; line <= LINES; line++) {
        int label = (int)(random_bits(&state) % CLASSES);
        int word = label * WORDS_PER_CLASS + (int)(random_bits(&state) % WORDS_PER_CLASS);
        dprintf(data.fd, "class %d%s\u0448\u0443\u043c%d,%*s %s%d", label, form->before_text,
                line % 7, line == 1 ? form->padding : 0, "", line % 2 ? form->stem : STEM, word);
        if (line % 10 == 0)
            dprintf(data.fd, " unseen%d", line);
        dprintf(data.fd, "%s", line < LINES ? form->newline : form->last_newline);
    }
    return data;
}

static struct process_output run(const char *command, const struct data *data, const char *server)
{
    return process_run((const char *[]){classifier, command, data->path, "--server", server,
                                        "--batch", "16", NULL});
}

static char *output_of_success(struct process_output output)
{
    ck_assert_msg(output.status == 0, "it exited with %d: %s", output.status, output.err);
    free(output.err);
    return output.out;
}

static void assert_refused(struct process_output output, int status, const char *cause)
{
    assert_contains(output.err, cause);
    ck_assert_int_eq(output.status, status);
    process_output_free(&output);
}

static void assert_accuracy(const struct data *data, const char *server, const char *expected)
{
    char *report = output_of_success(run("evaluate", data, server));
    assert_contains(report, "held-out accuracy: ");
    assert_contains(report, expected);
    free(report);
}

static uint64_t steps_of(const struct test_cluster *cluster, const char *name)
{
    paramd_client *client = cluster_connect(cluster, NULL);
    struct paramd_description *description;
    assert_ok(paramd_describe(client, name, &description, &last_error));
    uint64_t steps = description->step;
    paramd_free(description);
    paramd_close(client);
    return steps;
}

START_TEST(two_workers_share_the_lines_and_learn)
{
    struct test_cluster cluster;
    cluster_start(&cluster, 2, NULL);
    struct data data = generate(&clean);
    pid_t workers[2];
    for (size_t i = 0; i < COUNT(workers); i++)
        workers[i] = process_start((const char *[]){classifier, "train", data.path, "--server",
                                                    cluster.address[i], "--batch=16", "--workers=2",
                                                    i ? "--worker=1" : "--worker=0", NULL},
                                   -1, -1);
    for (size_t i = 0; i < COUNT(workers); i++)
        ck_assert_int_eq(process_wait(workers[i]), 0);

    /* Each worker has 180 lines, which make 12 batches, in each of 3 epochs. */
    ck_assert_uint_eq(steps_of(&cluster, "embeddings"), 2 * 12 * 3);
    ck_assert_uint_eq(steps_of(&cluster, "linear"), 2 * 12 * 3);
    assert_accuracy(&data, cluster.address[0], "1.000");
    cluster_stop(&cluster);
}
END_TEST

/* What one worker prints, without the shard's address. */
static char *training_report(const struct form *form)
{
    struct test_cluster cluster;
    cluster_start(&cluster, 1, NULL);
    struct data data = generate(form);
    char *report = output_of_success(run("train", &data, cluster.address[0]));
    assert_accuracy(&data, cluster.address[0], "1.000");
    cluster_stop(&cluster);

    char *shard = strstr(report, "shard 0");
    char *losses = strstr(report, "worker 0: epoch 1");
    ck_assert(shard && losses);
    memmove(shard, losses, strlen(losses) + 1);
    return report;
}

START_TEST(messy_files_train_like_the_clean_one)
{
    char *expected = training_report(&clean);
    /* 20 words of the classes and 7 of noise: none from the held-out lines. */
    assert_contains(expected, "360 training lines, 40 held out, 27 words, 4 classes");
    for (size_t i = 0; i < COUNT(messy_forms); i++) {
        char *report = training_report(&messy_forms[i]);
        ck_assert_str_eq(report, expected);
        free(report);
    }
    free(expected);
}
END_TEST

/* Were held-out lines trained on, "x" would predict their label. Some batches have no words. */
START_TEST(held_out_lines_teach_nothing)
{
    struct test_cluster cluster;
    cluster_start(&cluster, 1, NULL);
    struct data data = data_new();
    dprintf(data.fd, "b\ty\na\tx\n");
    for (int line = 3; line <= LINES; line++)
        dprintf(data.fd, line % 10 ? "a\t\n" : "b\tx\n");
    assert_refused(run("evaluate", &data, cluster.address[0]), 1, "run 'classifier train' first");
    free(output_of_success(run("train", &data, cluster.address[0])));
    assert_accuracy(&data, cluster.address[0], "0.000");

    struct data other = generate(&clean);
    assert_refused(run("evaluate", &other, cluster.address[0]), 1, "trained on another file");
    cluster_stop(&cluster);
}
END_TEST

static const struct {
    const char *content;
    const char *cause;
} bad_files[] = {
    {"", ":1: the file is empty"},
    {"a\tone\n\nb two\n", ":3: there is no tab"},
    {"a\tone\n \ttwo\n", ":2: there is no label"},
    {"a\tone\nb\tcaf\xE9\n", ":2: this is not UTF-8"},
    {"a\tone\rb\ttwo\r", ":1: lines must end in LF or CRLF"},
    {"a\tone\n", ": at least 10 lines are needed"},
    {"0\ta\n1\ta\n2\ta\n3\ta\n4\ta\n5\tb\n6\tb\n7\tb\n8\tb\n9\tb\n", ": nearly every line has a"},
};

START_TEST(a_bad_file_is_refused_with_its_line_and_cause)
{
    struct data data = data_new();
    dprintf(data.fd, "%s", bad_files[_i].content);
    char expected[128];
    snprintf(expected, sizeof expected, "%s%s", data.path, bad_files[_i].cause);
    test_address unused;
    free_address(unused);
    assert_refused(run("train", &data, unused), 1, expected);
}
END_TEST

static const char *const bad_flags[][2] = {
    {"--worker=1", "must be below --workers"},
    {"--batch=0", "--batch: '0' is not a whole number"},
    {"--lr=fast", "--lr: 'fast' is not a positive number"},
    {"extra", "expected 'train FILE' or 'evaluate FILE'"},
};

START_TEST(a_bad_flag_is_refused)
{
    const char *argv[] = {classifier, "train", "/dev/null", bad_flags[_i][0], NULL};
    assert_refused(process_run(argv), 2, bad_flags[_i][1]);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, two_workers_share_the_lines_and_learn);
    tcase_add_test(tests, messy_files_train_like_the_clean_one);
    tcase_add_test(tests, held_out_lines_teach_nothing);
    tcase_add_loop_test(tests, a_bad_file_is_refused_with_its_line_and_cause, 0, COUNT(bad_files));
    tcase_add_loop_test(tests, a_bad_flag_is_refused, 0, COUNT(bad_flags));
}
