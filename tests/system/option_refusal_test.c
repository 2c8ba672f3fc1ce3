/* Options, and uses of them, that cannot work: each is refused with its reason. */
#include <stdio.h>

#include "tests/system/shared_daemons.h"
#include "tests/system/shorthand.h"

struct refusal {
    const char *recipe; /* valid as it stands */
    const char *options;
    const char *reason;
};

/* Refused both when a variable is created and when they are set. */
static const struct refusal bad_options[] = {
    {"momentum", "momentum=1", "momentum"},
    {"rmsprop", "rho=1", "rho"},
    {"amsgrad", "beta1=1", "beta1"},
    {"amsgrad", "beta2=-0.1", "beta2"},
    {"add_sign", "beta=1", "beta"},
    {"sgd", "average=1.5", "average"},
    {"sgd", "schedule=exponential gamma=1.5", "gamma"},
    {"sgd", "schedule=linear schedule_steps=9 end_factor=2", "end_factor"},
    {"sgd projection=log_simplex_columns", "min_radius=2", "min_radius"},
    {"sgd warmup_steps=9", "warmup_start=2", "warmup_start"},
    {"nesterov", "momentum_warmup=2", "momentum_warmup"},
    {"nesterov", "momentum_warmup_decay=2", "momentum_warmup_decay"},
    {"ftrl", "lr_power=0.5", "lr_power"},
    {"power_sign", "base=0", "base"},
    {"add_sign sign_decay=cosine sign_decay_steps=9", "sign_decay_periods=0", "sign_decay_periods"},
    {"add_sign", "sign_decay=linear sign_decay_steps=0", "sign_decay_steps"},
    {"nesterov", "momentum_warmup_steps=0", "momentum_warmup_steps"},
    {"sgd", "schedule=cosine schedule_steps=2.5", "schedule_steps"},
    {"sgd", "warmup_steps=0.5", "warmup_steps"},
    {"variational_sgd examples=9", "burnin=-1", "burnin"},
    {"variational_sgd examples=9", "max_lr=-1", "max_lr"},
    {"rowwise_adagrad", "eps=-1", "eps"},
    {"add_sign", "alpha=-1", "alpha"},
    {"ftrl", "l1=-1", "l1"},
    {"sgd", "weight_decay=-1", "weight_decay"},
    {"sgd", "noise=nan", "noise"},
    {"sgd", "noise=inf", "noise"},
    {"sgd", "schedule=sawtooth", "sawtooth"},
    {"sgd", "beta=0.5", "beta"},

    {"add_sign", "sign_decay=linear", "sign_decay_steps"},
    {"sgd", "schedule=linear", "schedule_steps"},
    {"sgd", "schedule=cosine", "schedule_steps"},
    {"sgd", "schedule=exponential", "gamma"},
    {"sgd", "schedule=step gamma=0.5", "schedule_steps"},
    {"sgd", "schedule=step schedule_steps=9", "gamma"},

    {"variational_sgd examples=9", "lr=0.1", "lr"},
    {"variational_sgd examples=9", "weight_decay=0.1", "weight_decay"},
    {"variational_sgd examples=9", "schedule=exponential gamma=0.5", "schedule"},
    {"variational_sgd examples=9", "warmup_steps=9", "variational_sgd"},
    {"ftrl", "weight_decay=0.1", "weight_decay"},
    {"ftrl", "noise=0.1", "noise"},
    {"ftrl", "projection=nonnegative", "projection"},
    {"ftrl", "lr=0", "lr"},
    {"ftrl", "warmup_steps=9", "ftrl"},
    {"ftrl", "schedule=linear schedule_steps=9", "ftrl"},
    {"ftrl", "schedule=cosine schedule_steps=9", "ftrl"},
    {"ftrl", "schedule=exponential gamma=0", "ftrl"},
};

/* Refused only when they are set. */
static const struct refusal bad_changes[] = {
    {"ftrl", "initial_accumulator=1", "fixed"},
    {"rmsprop", "centered=1", "fixed"},
    {"variational_sgd examples=9", "single_rate=1", "fixed"},
    {"adam", "convention=pytorch", "fixed"},
    {"sgd penalty=l1 penalty_scale=1", "penalty=l2", "fixed"},
    {"sgd", "projection=nonnegative", "fixed"},
    {"sgd", "save_step=1", "fixed"},
    {"sgd save_grad=1", "save_grad=0", "fixed"},
    {"sgd", "average=0.9", "average"},
    {"sgd average=0.9", "average=0", "average"},
    {"variational_sgd examples=9", "examples=0", "examples"},
    {"sgd projection=capped_simplex radius=1", "radius=0", "radius"},
    {"sgd penalty=l1 penalty_scale=1", "penalty_scale=-1", "penalty_scale"},
};

static const char *const dense_only[] = {
    "sgd penalty=group_columns penalty_scale=1", "sgd penalty=max_columns penalty_scale=1",
    "sgd projection=capped_simplex radius=1",    "sgd projection=simplex_columns",
    "sgd projection=log_simplex_columns",
};

#define SQUARE(...) DEFINITION("x", SHAPE(3, 3), __VA_ARGS__)

static void assert_refused(enum paramd_code code, const char *what, const char *reason)
{
    ck_assert_msg(code == PARAMD_INVALID, "%s gave %s", what, paramd_code_name(code));
    ck_assert_msg(strstr(last_error.message, reason), "%s: '%s' is not in: %s", what, reason,
                  last_error.message);
}

static void assert_not_created(const char *recipe, const struct paramd_definition *definition,
                               const char *reason)
{
    assert_refused(try_create(recipe, definition, NULL), recipe, reason);
    paramd_variable *variable;
    assert_fails(paramd_open(client, "x", &variable, &last_error), PARAMD_NOT_FOUND, "'x'");
}

static void assert_not_set(const struct refusal *refusal)
{
    create_with(refusal->recipe, SQUARE());
    assert_refused(try_set("x", refusal->options), refusal->options, refusal->reason);
    struct paramd_description *now;
    assert_ok(paramd_describe(client, "x", &now, &last_error));
    ck_assert_uint_eq(now->option_count, now->definition->option_count);
    for (size_t i = 0; i < now->option_count; i++) {
        const struct paramd_option *created = &now->definition->options[i];
        assert_close(now->options[i].number, created->number, 0);
        ck_assert_pstr_eq(now->options[i].text, created->text);
    }
    paramd_free(now);
    drop("x");
}

START_TEST(a_bad_option_is_refused_at_creation)
{
    join(3);
    for (size_t i = 0; i < COUNT(bad_options); i++) {
        char recipe[RECIPE_MAX_TEXT];
        snprintf(recipe, sizeof recipe, "%s %s", bad_options[i].recipe, bad_options[i].options);
        assert_not_created(recipe, SQUARE(), bad_options[i].reason);
    }
    assert_not_created("variational_sgd", SQUARE(), "examples");
    assert_not_created("sgd penalty=l1", SQUARE(), "penalty_scale");
    assert_not_created("sgd projection=capped_simplex", SQUARE(), "radius");
    leave();
}
END_TEST

START_TEST(a_bad_or_fixed_option_is_refused_when_set_and_changes_nothing)
{
    join(3);
    for (size_t i = 0; i < COUNT(bad_options); i++)
        assert_not_set(&bad_options[i]);
    for (size_t i = 0; i < COUNT(bad_changes); i++)
        assert_not_set(&bad_changes[i]);
    leave();
}
END_TEST

START_TEST(lock_free_refuses_what_has_no_compare_and_swap_form)
{
    static const char *const recipes[] = {"ftrl",
                                          "add_sign",
                                          "power_sign",
                                          "variational_sgd examples=9",
                                          "sgd average=0.9",
                                          "sgd projection=nonnegative",
                                          "sgd projection=simplex_columns"};
    join(3);
    for (size_t i = 0; i < COUNT(recipes); i++)
        assert_not_created(recipes[i], SQUARE(.locking = PARAMD_LOCK_FREE), "lock_free");
    assert_not_created("sgd", SQUARE(.locking = PARAMD_LOCK_FREE, .dtype = PARAMD_FLOAT16),
                       "lock_free");
    assert_not_created("sgd", SQUARE(.locking = PARAMD_LOCK_FREE, .dtype = PARAMD_BFLOAT16),
                       "lock_free");
    leave();
}
END_TEST

START_TEST(what_needs_all_rows_at_once_is_neither_spread_nor_huge)
{
    join(3);
    const char *single_rate = "variational_sgd examples=9 single_rate=1";
    for (size_t i = 0; i < COUNT(dense_only); i++)
        assert_not_created(dense_only[i], SQUARE(.layout = PARAMD_LAYOUT_SPREAD),
                           "needs all rows at once");
    assert_not_created(single_rate, SQUARE(.layout = PARAMD_LAYOUT_SPREAD),
                       "needs all rows at once");
    assert_fails(try_create(single_rate, DEFINITION("x", SHAPE((1 << 20) + 1)), NULL),
                 PARAMD_EXHAUSTED, "rows");
    assert_fails(try_create(dense_only[0], DEFINITION("x", SHAPE(4097, 4096)), NULL),
                 PARAMD_EXHAUSTED, "elements");
    assert_not_created("sgd projection=log_simplex_columns", DEFINITION("x", SHAPE(3, 2)),
                       "square");
    leave();
}
END_TEST

/* Any other variable of this size would be spread. */
START_TEST(the_automatic_layout_keeps_whole_what_needs_all_rows_at_once)
{
    join(3);
    create_with(dense_only[0], DEFINITION("x", SHAPE(300, 300)));
    struct paramd_description *description;
    assert_ok(paramd_describe(client, "x", &description, &last_error));
    for (size_t i = 0; i < description->shard_count; i++)
        ck_assert_uint_eq(description->shard_rows[i] % 300, 0);
    paramd_free(description);
    leave();
}
END_TEST

/* Pushes ones to `item`'s rows, in one batch with a valid push that must not be applied either. */
static void assert_not_pushed(const char *recipe, struct paramd_push_item item, double clip,
                              const char *reason)
{
    static const float ones[] = {1, 1, 1, 1, 1, 1, 1, 1, 1};
    static const double zeros[COUNT(ones)];
    paramd_variable *good =
        create_with("sgd", DEFINITION("good", SHAPE(9), .layout = PARAMD_LAYOUT_SPREAD));
    item.variable = create_with(recipe, SQUARE());
    item.gradient = ones;
    item.count = elements_in(item.variable, item.rows);
    struct paramd_push_item items[] = {{good, ALL_ROWS, ones, COUNT(ones)}, item};
    struct paramd_batch batch = {items, COUNT(items), .clip_global_norm = clip};
    assert_refused(paramd_run(client, &batch, &last_error), recipe, reason);
    ck_assert_int_eq(last_error.outcome, PARAMD_NOT_APPLIED);
    assert_rows(good, ALL_ROWS, zeros, 0);
    assert_rows(item.variable, ALL_ROWS, zeros, 0);
    ck_assert_uint_eq(step_of("good") + step_of("x"), 0);
    drop("x");
}

START_TEST(a_push_that_the_optimizer_cannot_take_changes_nothing)
{
    join(3);
    for (size_t i = 0; i < COUNT(dense_only); i++)
        assert_not_pushed(dense_only[i], (struct paramd_push_item){.rows = IDS(1)}, 0, "dense");
    assert_not_pushed("variational_sgd examples=9",
                      (struct paramd_push_item){.has_lr = true, .lr = 1}, 0, "lr");
    assert_not_pushed("ftrl", (struct paramd_push_item){.has_lr = true, .lr = 0}, 0, "lr");
    assert_not_pushed("ftrl", (struct paramd_push_item){0}, 1, "clip");
    assert_not_pushed("sgd", (struct paramd_push_item){0}, -1, "clip_global_norm");
    leave();
}
END_TEST

static void assert_no_distribution(const char *recipe, int64_t rows, int64_t width, size_t count,
                                   const char *reason)
{
    static double distribution[3];
    paramd_variable *x = create_with(recipe, DEFINITION("x", SHAPE(rows, width), .init.value = 1));
    assert_refused(paramd_distribution(client, x, distribution, count, &last_error), recipe,
                   reason);
    drop("x");
}

START_TEST(only_a_small_square_matrix_of_simplex_columns_has_a_distribution)
{
    join(3);
    assert_no_distribution("sgd", 3, 3, 3, "simplex_columns");
    assert_no_distribution("sgd projection=simplex_columns", 3, 2, 3, "square");
    assert_no_distribution("sgd projection=simplex_columns", 3, 3, 2, "count");

    static double distribution[513];
    paramd_variable *x =
        create_with("sgd projection=simplex_columns", DEFINITION("x", SHAPE(513, 513)));
    assert_fails(paramd_distribution(client, x, distribution, 513, &last_error), PARAMD_EXHAUSTED,
                 "512");
    leave();
}
END_TEST

void add_tests(TCase *tests)
{
    share_daemons(tests);
    tcase_add_test(tests, a_bad_option_is_refused_at_creation);
    tcase_add_test(tests, a_bad_or_fixed_option_is_refused_when_set_and_changes_nothing);
    tcase_add_test(tests, lock_free_refuses_what_has_no_compare_and_swap_form);
    tcase_add_test(tests, what_needs_all_rows_at_once_is_neither_spread_nor_huge);
    tcase_add_test(tests, the_automatic_layout_keeps_whole_what_needs_all_rows_at_once);
    tcase_add_test(tests, a_push_that_the_optimizer_cannot_take_changes_nothing);
    tcase_add_test(tests, only_a_small_square_matrix_of_simplex_columns_has_a_distribution);
}
