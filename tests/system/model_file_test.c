/* paramd_export and paramd_import, in what paramctl's and Python's tests cannot show. */
#include <stdio.h>
#include <string.h>

#include "tests/support/fixture.h"
#include "tests/support/scratch.h"

static char *directory, path[4096];
static struct paramd_error problem;

static void set_up(void)
{
    start(2, NULL);
    directory = scratch_make(NULL);
    snprintf(path, sizeof path, "%s/model.safetensors", directory);
    create(DEFINITION("ads/b", SHAPE(2), .init = {.value = 7}));
    create(DEFINITION("ads/w", SHAPE(3, 2), .init = {.value = 5}));
    create(DEFINITION("other", SHAPE(1)));
}

static void tear_down(void)
{
    stop();
    scratch_remove(directory);
}

static size_t count_variables(const char *job)
{
    struct paramd_listing *listing;
    ck_assert_int_eq(paramd_job_list(client, job, &listing, NULL), PARAMD_OK);
    size_t count = listing->count;
    paramd_free(listing);
    return count;
}

START_TEST(a_job_is_copied_to_another_through_a_file)
{
    struct paramd_file_report *report;
    struct paramd_file_options options = {.job = "ads"};
    ck_assert_int_eq(paramd_export(client, path, &options, &report, &problem), PARAMD_OK);
    ck_assert_uint_eq(report->count, 2);
    ck_assert_str_eq(report->tensors[1]->name, "w");
    ck_assert_str_eq(report->tensors[1]->variable, "ads/w");
    ck_assert_int_eq(report->tensors[1]->shape[0], 3);
    paramd_free(report);

    options = (struct paramd_file_options){.job = "copy", .add_prefix = "m."};
    ck_assert_int_eq(paramd_import(client, path, &options, NULL, NULL), PARAMD_OK);
    paramd_variable *copy;
    ck_assert_int_eq(paramd_open(client, "copy/m.b", &copy, NULL), PARAMD_OK);
    assert_rows(copy, ALL_ROWS, VALUES(7, 7), 0);
}
END_TEST

START_TEST(what_cannot_be_meant_is_refused)
{
    ck_assert_int_eq(paramd_import(client, path, NULL, NULL, &problem), PARAMD_FILE);
    ck_assert_ptr_nonnull(strstr(problem.message, "No such file"));
    ck_assert_int_eq(paramd_export(client, NULL, NULL, NULL, NULL), PARAMD_INVALID);
    const struct paramd_file_options wrong[] = {
        {.rule = "sgd"}, {.name_count = 1}, {.add_prefix = "\xff"}, {.job = ""}};
    for (size_t i = 0; i < COUNT(wrong); i++)
        ck_assert_int_eq(paramd_export(client, path, &wrong[i], NULL, NULL), PARAMD_INVALID);
    struct paramd_file_options average = {.average = true}, later = {.reserved = {1}};
    ck_assert_int_eq(paramd_import(client, path, &average, NULL, NULL), PARAMD_INVALID);
    ck_assert_int_eq(paramd_import(client, path, &later, NULL, NULL), PARAMD_UNSUPPORTED);
}
END_TEST

static bool is_set(void *flag)
{
    return *(bool *)flag;
}

static void interrupt_after_a_block(void *flag, const char *phase, uint64_t done, uint64_t total)
{
    *(bool *)flag |= done && done < total && strcmp(phase, "checking") != 0;
}

START_TEST(an_interrupted_call_undoes_what_it_can_and_says_the_rest)
{
    bool interrupted = false;
    paramd_client *other;
    struct paramd_connect_options hook = {
        .timeout = 120, .interrupted = is_set, .interrupted_context = &interrupted};
    ck_assert_int_eq(paramd_connect(cluster.address[0], &hook, &other, NULL), PARAMD_OK);
    struct paramd_file_options options = {
        .job = "ads", .progress = interrupt_after_a_block, .progress_context = &interrupted};
    ck_assert_int_eq(paramd_export(other, path, &options, NULL, NULL), PARAMD_CANCELLED);
    ck_assert_int_eq(paramd_import(client, path, NULL, NULL, NULL), PARAMD_FILE);

    ck_assert_int_eq(paramd_export(client, path, &options, NULL, NULL), PARAMD_OK);
    interrupted = false;
    ck_assert_int_eq(paramd_import(other, path, &options, NULL, &problem), PARAMD_CANCELLED);
    ck_assert_int_eq(problem.outcome, PARAMD_MAYBE_APPLIED);

    interrupted = false;
    options.job = "copy";
    ck_assert_int_eq(paramd_import(other, path, &options, NULL, &problem), PARAMD_CANCELLED);
    ck_assert_int_eq(problem.outcome, PARAMD_NOT_APPLIED);
    ck_assert_uint_eq(count_variables("copy"), 0);
    paramd_close(other);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_job_is_copied_to_another_through_a_file);
    tcase_add_test(tests, what_cannot_be_meant_is_refused);
    tcase_add_test(tests, an_interrupted_call_undoes_what_it_can_and_says_the_rest);
}
