/* Long seeded runs on three shards, held to the plain formulas of reference.c. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/system/reference.h"
#include "tests/system/shared_daemons.h"
#include "tests/system/shorthand.h"

enum {
    STEPS = 200,
    FIRST_DENSE_STEP = 12, /* until then some rows have had no update */
    CHANGE_STEP = 90,
    SLOT_CHECK_PERIOD = 43,
    MAX_IDS = 8,
    CLIPPED_TOGETHER = 4,
    SCENARIOS_AT_ONCE = 12, /* they share round trips, which cost more than the arithmetic */
    DEFAULT_ROWS = 10,
    DEFAULT_WIDTH = 19,
    WIDE = 1123,
    SEED = 11
};

struct scenario {
    const char *recipe;
    const char *change; /* options set halfway */
    bool whole;
    bool dense_only; /* implies `whole` */
    bool own_lr;     /* some pushes carry one */
    bool one_dimensional;
    enum paramd_locking locking;
    int64_t rows, width;
};

static const struct scenario scenarios[] = {
    /* Every rule with its defaults. */
    {"sgd"},
    {"momentum"},
    {"adagrad"},
    {"rowwise_adagrad"},
    {"rmsprop"},
    {"adam"},
    {"lazy_adam"},
    {"amsgrad"},
    {"nesterov"},
    {"add_sign"},
    {"power_sign"},
    {"variational_sgd examples=100"},
    {"ftrl"},

    /* Every option of a rule. */
    {"momentum lr=0.05 momentum=0.7 nesterov=1", "nesterov=0 momentum=0.5"},
    {"adagrad lr=0.3 initial_accumulator=0", "eps=0.01"},
    {"rowwise_adagrad lr=0.3 eps=0", "eps=0.1"},
    {"rmsprop lr=0.02 rho=0.8 momentum=0.6 eps=1e-3 centered=1", "lr=0.01 rho=0.95"},
    {"rmsprop lr=0.02 momentum=0.6 eps=1e-3 convention=pytorch", "lr=0.01"},
    {"rmsprop lr=0.02 eps=0 centered=1 convention=pytorch"},
    {"adam lr=0.03 beta1=0.8 beta2=0.95 eps=1e-3", "beta1=0.5 beta2=0.99"},
    {"adam lr=0.03 eps=1e-2 convention=pytorch"},
    {"lazy_adam lr=0.03 beta1=0 beta2=0.9 eps=0"},
    {"lazy_adam lr=0.03 eps=1e-2 convention=pytorch"},
    {"amsgrad lr=0.03 beta1=0.8 beta2=0.7 eps=1e-2", "bias_correction=1"},
    {"amsgrad lr=0.03 beta2=0.9 eps=1e-2 bias_correction=1 convention=pytorch"},
    {"amsgrad lr=0.03 beta2=0.9 eps=1e-2 convention=pytorch"},
    {"nesterov lr=0.1 momentum=0.99 momentum_warmup=0.5"},
    {"nesterov lr=0.1 momentum_warmup=1 momentum_warmup_decay=0.5 momentum_warmup_steps=7"},
    {"nesterov lr=0.1 momentum=0.995", "momentum=0.8"},
    {"add_sign beta=0.97 alpha=1.5", "beta=0.6"},
    {"add_sign beta=0", "beta=0.9 alpha=0"},
    {"add_sign sign_decay=linear sign_decay_steps=70", "sign_decay_steps=150"},
    {"add_sign sign_decay=cosine sign_decay_steps=150"},
    {"add_sign sign_decay=restart sign_decay_steps=150 sign_decay_periods=2.5"},
    {"power_sign beta=0.6 base=2", "beta=0.97 base=0.5"},
    {"power_sign sign_decay=cosine sign_decay_steps=150 sign_decay_periods=1.3"},
    {"power_sign sign_decay=restart sign_decay_steps=60", "sign_decay=linear sign_decay_steps=180"},
    {"variational_sgd examples=50 max_lr=0.3 rho=0.8 burnin=15 burnin_max_lr=0.01", "examples=900"},
    {"variational_sgd examples=1e13 burnin=0"}, /* the floor under v sets the first rates */
    {"variational_sgd examples=50 burnin=3 single_rate=1", .whole = true},
    {"ftrl lr=0.3 l1=0.5 l2=0.2 l2_shrinkage=0.05", "l1=0.1 lr=0.2"},
    {"ftrl lr=0.3 lr_power=-0.3 initial_accumulator=1 l1=0.1", "lr_power=-1"},
    {"ftrl lr=0.1 lr_power=0"},
    {"ftrl lr=0.3 initial_accumulator=0"},

    /* Schedules. */
    {"sgd lr=0.1 warmup_steps=30", "lr=0.2", .own_lr = true},
    {"adam lr=0.05 warmup_steps=9 warmup_start=0.2 schedule=linear schedule_steps=120"},
    {"momentum schedule=linear schedule_steps=70 end_factor=0.3", .own_lr = true},
    {"sgd lr=0.1 warmup_steps=9 schedule=cosine schedule_steps=70 min_lr=0.02", "min_lr=0"},
    {"rmsprop lr=0.02 momentum=0.5 schedule=exponential gamma=0.98", .own_lr = true},
    {"nesterov lr=0.1 warmup_steps=5 schedule=step schedule_steps=23 gamma=0.5",
     "schedule=constant"},
    {"ftrl lr=0.2 warmup_steps=9 warmup_start=0.5 schedule=exponential gamma=0.99", .own_lr = true},

    /* Penalties. */
    {"sgd lr=0.1 penalty=l1 penalty_scale=0.1", "penalty_scale=0.02"},
    {"momentum penalty=l2 penalty_scale=0.3", "penalty_scale=0"},
    {"sgd lr=0.1 penalty=group_rows penalty_scale=0.1"},
    {"sgd lr=0.1 penalty=max_rows penalty_scale=0.2"},
    {"sgd lr=0.1 penalty=group_columns penalty_scale=0.1", .dense_only = true},
    {"sgd lr=0.1 penalty=max_columns penalty_scale=0.2", .dense_only = true},
    {"rowwise_adagrad lr=0.1 penalty=l1 penalty_scale=0.1"},
    {"rowwise_adagrad lr=0.1 penalty=l2 penalty_scale=0.1 save_grad=1"},
    {"rowwise_adagrad lr=0.1 penalty=group_rows penalty_scale=0.3"},
    {"rowwise_adagrad lr=0.1 penalty=max_rows penalty_scale=0.3"},
    {"rowwise_adagrad lr=0.1 penalty=max_columns penalty_scale=0.3", .dense_only = true},
    {"adam penalty=l1 penalty_scale=0.1"},
    {"adam lr=0.01 penalty=l2 penalty_scale=0.1 save_grad=1"},
    {"adam penalty=group_rows penalty_scale=0.3"},
    {"adam penalty=max_rows penalty_scale=0.3"},
    {"adam penalty=group_columns penalty_scale=0.3", .dense_only = true},
    {"add_sign penalty=l2 penalty_scale=0.1 average=0.9", "beta=0.5"},
    {"variational_sgd examples=500 burnin=3 single_rate=1 penalty=l2 penalty_scale=0.1",
     .whole = true},
    {"ftrl lr=0.3 l1=0.1 penalty=l2 penalty_scale=0.1 save_step=1 save_grad=1 average=0.8"},

    /* The other stages. */
    {"adam lr=0.02 weight_decay=0.1 schedule=cosine schedule_steps=200", .own_lr = true},
    {"lazy_adam lr=0.02", "weight_decay=0.3"},
    {"rmsprop lr=0.02 momentum=0.5 weight_decay=0.3", "weight_decay=0"},
    {"momentum lr=0.1 projection=nonnegative save_step=1 save_grad=1"},
    {"adam lr=0.05 projection=nonnegative save_step=1 average=0.9"},
    {"sgd lr=0.1 average=1"},
    {"adagrad lr=0.3 average=0.99", "average=0.5"},
    {"sgd lr=0.1 noise=0.05 save_step=1", "noise=0.2"},
    {"adam lr=0.01 noise=0.05"},
    {"momentum projection=capped_simplex radius=3 average=0.9 save_step=1", "radius=50",
     .dense_only = true},
    {"adagrad lr=0.3 projection=simplex_columns average=1", .dense_only = true},
    {"sgd projection=log_simplex_columns", "min_radius=0.5", .dense_only = true, .rows = 7,
     .width = 7},

    /* Other shapes, and other ways to store. */
    {"rowwise_adagrad lr=0.1 penalty=l2 penalty_scale=0.1 noise=0.01 average=0.9", .rows = 4,
     .width = WIDE},
    {"power_sign penalty=max_rows penalty_scale=0.3 weight_decay=0.1 save_step=1 save_grad=1",
     "beta=0.5", .rows = 4, .width = WIDE},
    {"sgd lr=0.1 penalty=group_columns penalty_scale=0.01", .dense_only = true, .rows = 4,
     .width = WIDE},
    {"add_sign average=0.9 noise=0.01", "beta=0.5", .one_dimensional = true, .rows = 71},
    {"rowwise_adagrad lr=0.1 penalty=group_rows penalty_scale=0.01", .one_dimensional = true,
     .rows = 71},
    {"amsgrad beta2=0.9 penalty=l2 penalty_scale=0.1 weight_decay=0.1 noise=0.01 save_step=1 "
     "save_grad=1",
     .locking = PARAMD_LOCK_FREE},
    {"rowwise_adagrad lr=0.1 penalty=group_rows penalty_scale=0.3", .locking = PARAMD_LOCK_FREE},
    {"nesterov lr=0.1 momentum_warmup=0.5", .locking = PARAMD_LOCK_FREE},
    {"power_sign average=0.9 projection=nonnegative", "beta=0.5", .locking = PARAMD_HOGWILD},

    /* A case's position is its seed, so later rules have theirs here. */
    {"adadelta"},
    {"lazy_adadelta lr=0.5 rho=0.7 eps=1e-3 weight_decay=0.1", "rho=0.95",
     .locking = PARAMD_LOCK_FREE},
    {"adamax"},
    {"lazy_adamax lr=0.03 beta1=0.8 beta2=0.9 eps=1e-2 convention=pytorch", "beta2=0.5",
     .locking = PARAMD_HOGWILD},
    {"nadam"},
    {"lazy_nadam lr=0.03 beta1=0.995 beta2=0.9 eps=1e-2 momentum_decay=20",
     "beta1=0.8 momentum_decay=0", .own_lr = true},
    {"radam"},
    {"lazy_radam lr=0.03 beta2=0.9 eps=1e-2 convention=pytorch", "beta2=0.5"},
    {"lion"},
    {"lazy_lion lr=0.03 beta1=0.8 beta2=0.9 weight_decay=0.1", "beta1=0",
     .locking = PARAMD_LOCK_FREE},
    {"partial_rowwise_adam", .locking = PARAMD_LOCK_FREE},
    {"partial_rowwise_adam beta2=0.9 eps=1e-2 penalty=l2 penalty_scale=0.1", "beta1=0.5"},
};

/* The variables of each line are pushed, and clipped, together. */
static const struct scenario clipped_together[][CLIPPED_TOGETHER] = {
    {{"sgd lr=0.1"},
     {"momentum lr=0.05 save_step=1", .whole = true},
     {"adam lr=0.01 weight_decay=0.1", .own_lr = true},
     {"rowwise_adagrad lr=0.05 penalty=group_rows penalty_scale=0.01"}},
    {{"nesterov lr=0.1 momentum=0.99 momentum_warmup=0.5"},
     {"add_sign average=0.9", "beta=0.5"},
     {"variational_sgd examples=500 burnin=3 single_rate=1", .whole = true},
     {"amsgrad beta2=0.9 warmup_steps=20", .locking = PARAMD_LOCK_FREE}},
    {{"rmsprop lr=0.01 centered=1 noise=0.01 save_step=1"},
     {"sgd lr=0.1 projection=simplex_columns save_step=1", .dense_only = true},
     {"lazy_adam penalty=max_columns penalty_scale=0.1", .dense_only = true},
     {"power_sign projection=nonnegative noise=0.01", .one_dimensional = true, .rows = 71}},
    {{"partial_rowwise_adam lr=0.06"}, {"nadam lr=0.01"}, {"lazy_adadelta"}, {"lazy_lion"}},
};

/* A variable in the daemon, and its reference. */
struct trainee {
    const struct scenario *scenario;
    struct recipe recipe, change;
    paramd_variable *variable;
    struct reference *reference;
    double *draws; /* for every step, if it has noise */
    uint64_t seed;
    int64_t ids[MAX_IDS];
};

/* ---- Inputs */

/* Gives exact ties: column 1 mirrors column 0 and row 1 repeats row 0. Column 2 is all zeros. */
static double *patterned_values(uint64_t *seed, size_t rows, size_t width, double scale)
{
    double *values = random_values(seed, rows * width);
    for (size_t i = 0; i < rows * width; i++)
        values[i] = (float)(values[i] * scale); /* so that either dtype holds it exactly */
    for (size_t row = 0; row < rows && width > 2; row++) {
        values[row * width] *= 2;
        values[row * width + 1] = -values[row * width];
        values[row * width + 2] = 0;
    }
    if (rows > 1)
        memcpy(&values[width], values, width * sizeof *values);
    return values;
}

/* Shrinks a thousandfold and starts over, so that v falls far below v_max and then passes it. */
static double gradient_scale(int step)
{
    return pow(1e-3, (step % 70) / 70.0) * (step < 140 ? 1 : 2);
}

/* Low ids are common, so they repeat, and high ones are left out for many steps. */
static struct paramd_rows choose_rows(struct trainee *trainee, int step)
{
    bool dense = step >= FIRST_DENSE_STEP && random_bits(&trainee->seed) % 8 == 0;
    if (dense || trainee->scenario->dense_only)
        return ALL_ROWS;
    size_t count = random_bits(&trainee->seed) % (MAX_IDS + 1);
    for (size_t i = 0; i < count; i++) {
        double root = random_signed(&trainee->seed);
        trainee->ids[i] = (int64_t)(0.999 * root * root * (double)trainee->reference->rows);
    }
    return paramd_ids64(trainee->ids, count);
}

/* With lr 0 and noise 1, the saved step of a variable of the same name is minus its draws. */
static double *record_draws(const struct paramd_definition *definition, int steps)
{
    paramd_variable *twin = create_with("sgd lr=0 noise=1 save_step=1", definition);
    size_t count = elements_in(twin, ALL_ROWS);
    double *zeros = calloc(count, sizeof *zeros);
    double *draws = calloc(count * steps, sizeof *draws);
    void *saved = calloc(count, sizeof(double));
    struct paramd_batch batch = {
        &(struct paramd_push_item){twin, ALL_ROWS, zeros, count, definition->dtype}, 1,
        .pulls =
            &(struct paramd_pull_item){twin, ALL_ROWS, saved, count, definition->dtype, "step"},
        .pull_count = 1};
    for (int step = 0; step < steps; step++) {
        assert_ok(paramd_run(client, &batch, &last_error));
        paramd_convert(saved, definition->dtype, &draws[step * count], PARAMD_FLOAT64, count);
    }
    for (size_t i = 0; i < count * steps; i++)
        draws[i] = -draws[i];
    free(saved);
    free(zeros);
    drop(definition->name);
    return draws;
}

/* ---- Comparing */

/* Errors are measured against the largest value, because the slots shrink with the gradients. */
static void compare(const struct trainee *trainee, const char *what, const double *actual,
                    const double *expected, size_t count)
{
    bool is_double = arithmetic_of(trainee->variable) == PARAMD_FLOAT64;
    double largest = 1e-20;
    for (size_t i = 0; i < count; i++)
        largest = fmax(largest, fabs(expected[i]));
    double tolerance = largest * (is_double ? 1e-10 : 2e-5);
    for (size_t i = 0; i < count; i++)
        if (!isfinite(expected[i]) || !(fabs(actual[i] - expected[i]) <= tolerance))
            ck_abort_msg("%s, in %s at t = %g: %s[%zu] is %.15g, not %.15g",
                         trainee->scenario->recipe, is_double ? "f64" : "f32",
                         trainee->reference->t, what, i, actual[i], expected[i]);
}

static void compare_weights(struct trainee *trainee, const struct paramd_pull_item *pulled)
{
    double *weights = to_doubles(pulled->values, pulled->count, pulled->dtype);
    compare(trainee, "x", weights, trainee->reference->x, pulled->count);
    /* Signs and maxima jump, so float32 rounding would soon send the two down different paths. */
    if (pulled->dtype == PARAMD_FLOAT32)
        memcpy(trainee->reference->x, weights, pulled->count * sizeof *weights);
    free(weights);
}

static struct paramd_pull_item pull_item(const struct trainee *trainee, const char *slot,
                                         size_t width)
{
    size_t count = trainee->reference->rows * width;
    return (struct paramd_pull_item){trainee->variable,
                                     ALL_ROWS,
                                     calloc(count, sizeof(double)),
                                     count,
                                     arithmetic_of(trainee->variable),
                                     slot};
}

static void compare_slots(const struct trainee *trainee)
{
    const struct reference_slot *slots = trainee->reference->slots;
    size_t count = trainee->reference->slot_count;
    struct paramd_pull_item *items = calloc(count + 1, sizeof *items);
    for (size_t i = 0; i < count; i++)
        items[i] = pull_item(trainee, slots[i].name, slots[i].width);
    assert_ok(paramd_pull(client, items, count, &last_error));
    for (size_t i = 0; i < count; i++) {
        double *values = to_doubles(items[i].values, items[i].count, items[i].dtype);
        compare(trainee, slots[i].name, values, slots[i].values, items[i].count);
        free(values);
        free(items[i].values);
    }
    free(items);
}

static void compare_summary(const struct trainee *trainee)
{
    double penalty = NAN, expected = reference_penalty(trainee->reference);
    assert_ok(paramd_penalty(client, trainee->variable, &penalty, &last_error));
    compare(trainee, "penalty", &penalty, &expected, 1);

    struct paramd_description *description;
    assert_ok(paramd_describe(client, paramd_variable_name(trainee->variable), &description,
                              &last_error));
    ck_assert_uint_eq(description->step, STEPS);
    ck_assert_uint_eq(description->slot_count, trainee->reference->slot_count);
    paramd_free(description);
}

/* ---- Training */

static void enroll(struct trainee *trainee, const struct scenario *scenario,
                   enum paramd_dtype dtype, size_t number)
{
    char name[32];
    snprintf(name, sizeof name, "x%zu", number);
    int64_t rows = scenario->rows ? scenario->rows : DEFAULT_ROWS;
    int64_t width = scenario->one_dimensional ? 1
                    : scenario->width         ? scenario->width
                                              : DEFAULT_WIDTH;
    bool whole = scenario->whole || scenario->dense_only;
    struct paramd_definition definition = {name,
                                           dtype,
                                           (int64_t[]){rows, width},
                                           scenario->one_dimensional ? 1 : 2,
                                           .seed = SEED,
                                           .locking = scenario->locking,
                                           .layout =
                                               whole ? PARAMD_LAYOUT_WHOLE : PARAMD_LAYOUT_SPREAD};
    *trainee = (struct trainee){scenario, .seed = number};
    if (strstr(scenario->recipe, "noise"))
        trainee->draws = record_draws(&definition, STEPS);
    trainee->variable = create_with(scenario->recipe, &definition);

    double *x = patterned_values(&trainee->seed, rows, width, 1);
    memset(&x[(rows - 1) * width], 0, width * sizeof *x); /* a row whose norm is zero */
    write_rows(trainee->variable, PARAMD_ASSIGN, ALL_ROWS, x);
    struct recipe *recipe = &trainee->recipe;
    parse_recipe(recipe, scenario->recipe);
    trainee->reference =
        reference_new(recipe->rule, recipe->options, recipe->option_count, rows, width, x);
    free(x);
}

static void change_options(struct trainee *trainee)
{
    if (!trainee->scenario->change)
        return;
    assert_ok(try_set(paramd_variable_name(trainee->variable), trainee->scenario->change));
    parse_recipe(&trainee->change, trainee->scenario->change);
    reference_set(trainee->reference, trainee->change.options, trainee->change.option_count);
    compare_slots(trainee);
}

/* Begins a push on the reference, and fills in the same one for the daemon. Returns its norm². */
static double begin_push(struct trainee *trainee, int step, struct paramd_push_item *item)
{
    struct reference *reference = trainee->reference;
    struct paramd_rows rows = choose_rows(trainee, step);
    size_t count = elements_in(trainee->variable, rows), row_count = count / reference->width;
    double *gradient =
        patterned_values(&trainee->seed, row_count, reference->width, gradient_scale(step));
    bool has_lr = trainee->scenario->own_lr && step % 3 == 1;
    double lr = has_lr ? 0.03 + 0.02 * random_signed(&trainee->seed) : 0;
    const double *draws =
        trainee->draws ? &trainee->draws[step * reference->rows * reference->width] : NULL;
    double squares = reference_begin_push(
        reference, &(struct reference_push){rows.ids, row_count, gradient, has_lr, lr, draws});
    enum paramd_dtype dtype = arithmetic_of(trainee->variable);
    *item = (struct paramd_push_item){
        trainee->variable, rows, from_doubles(gradient, count, dtype), count, dtype, has_lr, lr};
    free(gradient);
    return squares;
}

/* Returns whether the step was long enough to be clipped. */
static bool take_step(struct trainee *trainees, size_t count, int step, double clip)
{
    struct paramd_push_item *pushes = calloc(count + 1, sizeof *pushes);
    struct paramd_pull_item *pulls = calloc(count + 1, sizeof *pulls);
    double squares = 0;
    for (size_t i = 0; i < count; i++) {
        squares += begin_push(&trainees[i], step, &pushes[i]);
        pulls[i] = pull_item(&trainees[i], NULL, trainees[i].reference->width);
    }
    struct paramd_batch batch = {pushes, count, .pulls = pulls, .pull_count = count,
                                 .clip_global_norm = clip};
    assert_ok(paramd_run(client, &batch, &last_error));
    double factor = clip == 0 ? 1 : clip / fmax(sqrt(squares), clip);
    for (size_t i = 0; i < count; i++) {
        reference_finish_push(trainees[i].reference, factor);
        compare_weights(&trainees[i], &pulls[i]);
        free((void *)pushes[i].gradient);
        free(pulls[i].values);
    }
    free(pushes);
    free(pulls);
    return factor < 1;
}

static void dismiss(struct trainee *trainee)
{
    compare_slots(trainee);
    compare_summary(trainee);
    reference_free(trainee->reference);
    free(trainee->draws);
}

/* Returns how many steps were clipped. */
static int train(struct trainee *trainees, size_t count, double clip)
{
    int clipped = 0;
    for (int step = 0; step < STEPS; step++) {
        clipped += take_step(trainees, count, step, clip);
        for (size_t i = 0; i < count; i++) {
            if (step % SLOT_CHECK_PERIOD == 1)
                compare_slots(&trainees[i]);
            if (step == CHANGE_STEP)
                change_options(&trainees[i]);
        }
    }
    for (size_t i = 0; i < count; i++)
        dismiss(&trainees[i]);
    return clipped;
}

START_TEST(long_runs_follow_the_formulas)
{
    join(3);
    static struct trainee trainees[2 * SCENARIOS_AT_ONCE];
    size_t count = 0;
    for (size_t i = _i * (size_t)SCENARIOS_AT_ONCE; i < COUNT(scenarios) && count < COUNT(trainees);
         i++) {
        enroll(&trainees[count++], &scenarios[i], PARAMD_FLOAT64, 2 * i);
        enroll(&trainees[count++], &scenarios[i], PARAMD_FLOAT32, 2 * i + 1);
    }
    train(trainees, count, 0);
    leave();
}
END_TEST

START_TEST(clipping_scales_the_steps_of_all_variables_and_shards_alike)
{
    join(3);
    struct trainee trainees[CLIPPED_TOGETHER];
    for (size_t i = 0; i < CLIPPED_TOGETHER; i++)
        enroll(&trainees[i], &clipped_together[_i / 2][i], (enum paramd_dtype)(_i % 2), i);
    int clipped = train(trainees, CLIPPED_TOGETHER, 0.2);
    ck_assert_int_gt(clipped, STEPS / 10);
    ck_assert_int_lt(clipped, STEPS - STEPS / 10);
    leave();
}
END_TEST

/* ---- Noise */

enum {
    NOISE_ROWS = 101,
    NOISE_WIDTH = 203,
    NOISE_SIZE = NOISE_ROWS * NOISE_WIDTH,
    NOISE_STEPS = 3
};

#define NOISY(name, dtype, seed_)                                            \
    DEFINITION(name, dtype, SHAPE(NOISE_ROWS, NOISE_WIDTH), .seed = (seed_), \
               .layout = PARAMD_LAYOUT_SPREAD)

static double mean_power(const double *values, size_t count, int power)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += pow(values[i], power);
    return sum / (double)count;
}

static void assert_uncorrelated(const double *a, const double *b)
{
    double sum = 0;
    for (size_t i = 0; i < NOISE_SIZE; i++)
        sum += a[i] * b[i];
    assert_close(sum / NOISE_SIZE, 0, 5 / sqrt(NOISE_SIZE));
}

START_TEST(noise_is_standard_normal)
{
    join(3);
    double *draws = record_draws(NOISY("x", (enum paramd_dtype)_i, SEED), NOISE_STEPS);
    size_t count = NOISE_STEPS * NOISE_SIZE;
    double five_errors = 5 / sqrt((double)count);
    assert_close(mean_power(draws, count, 1), 0, five_errors);
    assert_close(mean_power(draws, count, 2), 1, five_errors * sqrt(2));
    assert_close(mean_power(draws, count, 4) - 3, 0, five_errors * sqrt(96));
    free(draws);
    leave();
}
END_TEST

START_TEST(noise_differs_by_column_row_step_name_and_seed)
{
    join(3);
    double *draws = record_draws(NOISY("x", (enum paramd_dtype)_i, SEED), 2);
    double *renamed = record_draws(NOISY("y", (enum paramd_dtype)_i, SEED), 1);
    double *reseeded = record_draws(NOISY("x", (enum paramd_dtype)_i, SEED + 1), 1);
    for (size_t columns = 1; columns <= NOISE_WIDTH; columns++)
        assert_uncorrelated(draws, draws + columns);
    assert_uncorrelated(draws, draws + NOISE_SIZE);
    assert_uncorrelated(draws, renamed);
    assert_uncorrelated(draws, reseeded);
    free(draws);
    free(renamed);
    free(reseeded);
    leave();
}
END_TEST

static double *draws_on(size_t shards, enum paramd_dtype dtype)
{
    join(shards);
    double *draws = record_draws(NOISY("x", dtype, SEED), NOISE_STEPS);
    leave();
    return draws;
}

START_TEST(noise_is_the_same_on_one_shard_and_on_three)
{
    double *expected = draws_on(1, (enum paramd_dtype)_i);
    assert_pulled(draws_on(3, (enum paramd_dtype)_i), expected, NOISE_STEPS * NOISE_SIZE, 0);
    free(expected);
}
END_TEST

/* Had the dry run drawn other noise, the step's norm would miss 1 by about a 200th. */
START_TEST(the_dry_run_of_clipping_draws_the_noise_of_the_push)
{
    join(3);
    double *expected = record_draws(NOISY("x", PARAMD_FLOAT64, SEED), 1);
    double norm = sqrt(NOISE_SIZE * mean_power(expected, NOISE_SIZE, 2));
    for (size_t i = 0; i < NOISE_SIZE; i++)
        expected[i] /= -norm;

    paramd_variable *x = create_with("sgd noise=3", NOISY("x", PARAMD_FLOAT64, SEED));
    static const double zeros[NOISE_SIZE];
    struct paramd_push_item item = {x, ALL_ROWS, zeros, NOISE_SIZE, PARAMD_FLOAT64};
    assert_ok(
        paramd_run(client, &(struct paramd_batch){&item, 1, .clip_global_norm = 1}, &last_error));
    assert_rows(x, ALL_ROWS, expected, 1e-13);
    free(expected);
    leave();
}
END_TEST

void add_tests(TCase *tests)
{
    share_daemons(tests);
    tcase_add_loop_test(tests, long_runs_follow_the_formulas, 0,
                        (COUNT(scenarios) + SCENARIOS_AT_ONCE - 1) / SCENARIOS_AT_ONCE);
    tcase_add_loop_test(tests, clipping_scales_the_steps_of_all_variables_and_shards_alike, 0,
                        2 * COUNT(clipped_together));
    tcase_add_loop_test(tests, noise_is_standard_normal, 0, 2);
    tcase_add_loop_test(tests, noise_differs_by_column_row_step_name_and_seed, 0, 2);
    tcase_add_loop_test(tests, noise_is_the_same_on_one_shard_and_on_three, 0, 2);
    tcase_add_test(tests, the_dry_run_of_clipping_draws_the_noise_of_the_push);
}
