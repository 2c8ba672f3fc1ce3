#include "tests/support/suite.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>

/* Only a guard against hangs: generous enough for a sanitizer on a busy machine. */
enum { TEST_TIMEOUT_SECONDS = 240 };
enum { LONGEST_TRY_SECONDS = 16 };

_Thread_local struct paramd_error last_error;

void assert_close_at(const char *file, int line, double actual, double expected, double tolerance)
{
    if (!(fabs(actual - expected) <= tolerance * fmax(1, fabs(expected))))
        ck_abort_msg("%s:%d: %.17g is not within %g of %.17g", file, line, actual, tolerance,
                     expected);
}

double doubled(double seconds)
{
    ck_assert_msg(seconds < LONGEST_TRY_SECONDS, "it went wrong even with %g s; the last error: %s",
                  seconds, last_error.message);
    return 2 * seconds;
}

uint64_t random_bits(uint64_t *state)
{
    uint64_t bits = *state += UINT64_C(0x9E3779B97F4A7C15);
    bits = (bits ^ bits >> 32) * UINT64_C(0xD6E8FEB86659FD93);
    bits = (bits ^ bits >> 32) * UINT64_C(0xD6E8FEB86659FD93);
    return bits ^ bits >> 32;
}

double random_signed(uint64_t *state)
{
    return (double)(random_bits(state) >> 11) * 0x1p-52 - 1;
}

int main(void)
{
    Suite *suite = suite_create(program_invocation_short_name);
    TCase *tests = tcase_create("tests");
    tcase_set_timeout(tests, TEST_TIMEOUT_SECONDS);
    add_tests(tests);
    suite_add_tcase(suite, tests);
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
