/* What every Check program shares. Its file defines add_tests, and suite.c has main. */
#ifndef SUPPORT_SUITE_H
#define SUPPORT_SUITE_H

#include <check.h>
#include <paramd.h>
#include <string.h>

/* An exit status that automake counts as skipped. */
enum { EXIT_SKIPPED = 77 };

/* Each test runs in a process of its own. It may exit with EXIT_SKIPPED if none can run. */
void add_tests(TCase *tests);

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* The last failure of a libparamd call that was given &last_error on this thread. */
extern _Thread_local struct paramd_error last_error;

#define assert_ok(call) \
    ck_assert_msg((call) == PARAMD_OK, "%s failed: %s", #call, last_error.message)

#define assert_contains(text, part) \
    ck_assert_msg(strstr(text, part), "'%s' is not in: %s", part, text)

#define assert_fails(call, expected_code, part)                                                   \
    do {                                                                                          \
        enum paramd_code code_ = (call);                                                          \
        ck_assert_msg(code_ == (expected_code), "%s gave %s: %s", #call, paramd_code_name(code_), \
                      code_ ? last_error.message : "no error");                                   \
        assert_contains(last_error.message, part);                                                \
    } while (0)

/* Relative to the larger of 1 and `expected`. NaN is close to nothing. */
#define assert_close(actual, expected, tolerance) \
    assert_close_at(__FILE__, __LINE__, actual, expected, tolerance)
void assert_close_at(const char *file, int line, double actual, double expected, double tolerance);

/*
 * The next time to try, for a timeout that a test must sit through but must also outrun:
 *
 *     for (double timeout = 0.25; !kept_up(timeout);)
 *         timeout = doubled(timeout);
 *
 * So the test is quick on a fast machine. A real fault, which no more time mends, fails it here.
 */
double doubled(double seconds);

/* A seeded stream: 64 bits, or a number in [-1, 1). */
uint64_t random_bits(uint64_t *state);
double random_signed(uint64_t *state);

#endif
