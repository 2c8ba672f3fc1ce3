/* Properties of the formulas that comparing instruction sets cannot show. */
#include <float.h>
#include <stdlib.h>

#include "kernels/kernels.h"
#include "kernels/rules/random.h"
#include "server/store/optimizer.h"
#include "tests/support/suite.h"

/* One step on one element, whose weight is state[0] and whose slots follow. */
static void step(const char *rule, struct named_option option, struct push_facts facts,
                 float *state, float gradient)
{
    struct optimizer optimizer;
    struct error error;
    ck_assert(optimizer_init(&optimizer, rule, false, &option, 1, &error));
    facts.option = optimizer.option;
    facts.width = 1;
    struct coefficients coefficients = {0};
    optimizer.rule->prepare(&facts, &coefficients);
    struct job job = {state,
                      {state + 1, state + 2, state + 3},
                      1,
                      .count = 1,
                      .input = &gradient,
                      .coefficients = &coefficients,
                      .row_state = state + 2};
    struct kernel_scope scope = kernels_enter(facts.racing);
    instruction_set_best()->kernels[PRECISION_F32]->run[optimizer.id](&job);
    kernels_leave(scope);
}

/* The states that a race can leave: one slot has another push's gradient, and the other not yet. */
START_TEST(slots_from_different_moments_give_a_bounded_step)
{
    struct push_facts racing = {.step = 5000, .racing = true};
    float adam[4] = {0, 100, 1e-12F};
    step("adam", (struct named_option){"beta2", 0.9}, racing, adam, 1e-6F);
    assert_close(adam[0], -0.002, 1e-6);

    float rmsprop[4] = {0, 1, 0, 100};
    step("rmsprop", (struct named_option){"centered", 1}, racing, rmsprop, 1);
    ck_assert(rmsprop[0] < 0 && rmsprop[0] > -0.001);

    static const char *const relatives[] = {"adamax", "nadam", "radam", "partial_rowwise_adam"};
    for (size_t i = 0; i < COUNT(relatives); i++) {
        float state[4] = {0, 100, 1e-12F};
        step(relatives[i], (struct named_option){"lr", 1}, racing, state, 1e-6F);
        ck_assert_msg(state[0] < 0 && state[0] > -40, "%s moved by %g", relatives[i], state[0]);
    }
}
END_TEST

static const struct {
    const char *rule;
    struct named_option option;
} cases[] = {{"adam", {"beta2", 0.999}},  {"adam", {"beta2", 0.81}},
             {"adam", {"beta2", 0.5}},    {"adam", {"beta2", 0}},
             {"adam", {"beta1", 0}},      {"rmsprop", {"centered", 1}},
             {"adamax", {"beta2", 0.9}},  {"adamax", {"beta2", 0}},
             {"adamax", {"beta1", 0}},    {"nadam", {"beta2", 0.999}},
             {"nadam", {"beta2", 0}},     {"nadam", {"beta1", 0}},
             {"radam", {"beta2", 0.999}}, {"partial_rowwise_adam", {"beta2", 0.999}}};

START_TEST(the_bounds_for_races_leave_a_lone_worker_alone)
{
    float locked[4] = {0};
    float racing[4] = {0};
    uint64_t seed = 1;
    for (uint64_t t = 1; t <= 2000; t++) {
        float gradient = (float)(random_signed(&seed) * pow(10, 3 * random_signed(&seed)));
        step(cases[_i].rule, cases[_i].option, (struct push_facts){.step = t}, locked, gradient);
        step(cases[_i].rule, cases[_i].option, (struct push_facts){NULL, t, true}, racing,
             gradient);
        assert_close(racing[0], locked[0], 0);
    }
}
END_TEST

START_TEST(slots_never_decay_into_subnormals)
{
    float state[4] = {0};
    for (uint64_t t = 1; t <= 2000; t++) {
        step("momentum", (struct named_option){"lr", 1}, (struct push_facts){.step = t}, state,
             t == 1 ? 1 : 0);
        ck_assert_int_ne(fpclassify(state[1]), FP_SUBNORMAL);
    }
    assert_close(state[0], -10, 1e-5);
    volatile float smallest = 1e-45F; /* and the thread has its subnormals back */
    ck_assert(smallest * 2 > 0);
}
END_TEST

START_TEST(lion_comes_to_rest_when_the_gradients_stop)
{
    float state[4] = {0};
    for (uint64_t t = 1; t <= 2000; t++)
        step("lion", (struct named_option){"beta2", 0.9}, (struct push_facts){.step = t}, state,
             t == 1 ? 1 : 0);
    assert_close(state[1], 0, 0);
    assert_close(state[0], -0.8, 0.05); /* 0.9^829 is the smallest normal number */
}
END_TEST

START_TEST(the_portable_functions_match_libm)
{
    uint64_t seed = 1;
    for (int i = 0; i < 100000; i++) {
        double turns = fabs(random_signed(&seed));
        double x = exp2(-53 * turns);
        assert_close(portable_log(x), log(x), 1e-15);
        assert_close(portable_exp(100 * turns - 50) / exp(100 * turns - 50), 1, 1e-14);
        assert_close(portable_circle(turns).value[0], cos(2 * M_PI * turns), 2e-15);
        assert_close(portable_circle(turns).value[1], sin(2 * M_PI * turns), 2e-15);
    }
    assert_close(portable_log(1), 0, 0);
}
END_TEST

static float widened(enum half_format format, unsigned bits)
{
    float value;
    half_widen(format, &(uint16_t){(uint16_t)bits}, &value, 1);
    return value;
}

static unsigned narrowed(enum half_format format, float value, const uint16_t *random)
{
    uint16_t bits;
    if (random)
        half_narrow_randomly(format, &value, random, &bits, 1);
    else
        half_narrow(format, &value, &bits, 1);
    return bits;
}

START_TEST(every_16_bit_value_converts_and_rounds_correctly)
{
    enum half_format format = _i ? HALF_BF16 : HALF_F16;
    int fraction_bits = _i ? 7 : 10;
    unsigned infinity = _i ? 0x7f80 : 0x7c00;
    size_t wrong = 0;
    for (unsigned bits = 0; bits + 1 < infinity; bits++) {
        int exponent = (int)bits >> fraction_bits;
        double fraction = bits % (1U << fraction_bits) + (exponent ? 1U << fraction_bits : 0);
        float low = widened(format, bits);
        float middle = low + (widened(format, bits + 1) - low) / 2;
        wrong +=
            low != ldexp(fraction, (exponent ? exponent : 1) - (_i ? 127 : 15) - fraction_bits);
        wrong += widened(format, bits | 0x8000) != -low ||
                 narrowed(format, -low, NULL) != (bits | 0x8000);
        wrong += narrowed(format, middle, NULL) != bits + bits % 2;
        wrong += narrowed(format, nextafterf(middle, 0), NULL) != bits;
        wrong += narrowed(format, nextafterf(middle, INFINITY), NULL) != bits + 1;
        wrong += narrowed(format, low, &(uint16_t){0xffff}) != bits;
        wrong += narrowed(format, middle, &(uint16_t){0x7fff}) != bits;
        wrong += narrowed(format, middle, &(uint16_t){0x8000}) != bits + 1;
    }
    ck_assert_uint_eq(wrong, 0);
    ck_assert(narrowed(format, FLT_MAX, NULL) == infinity && isinf(widened(format, infinity)));
    ck_assert(isnan(widened(format, narrowed(format, NAN, NULL))));
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, every_16_bit_value_converts_and_rounds_correctly, 0, 2);
    tcase_add_test(tests, slots_from_different_moments_give_a_bounded_step);
    tcase_add_loop_test(tests, the_bounds_for_races_leave_a_lone_worker_alone, 0, COUNT(cases));
    tcase_add_test(tests, slots_never_decay_into_subnormals);
    tcase_add_test(tests, lion_comes_to_rest_when_the_gradients_stop);
    tcase_add_test(tests, the_portable_functions_match_libm);
}
