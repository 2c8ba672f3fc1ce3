/* Waits for a variable's locks, which only a test within the process can bring about at will. */
#include <unistd.h>

#include "server/store/stats.h"
#include "tests/support/suite.h"

static struct variable_stats stats;
static pthread_rwlock_t lock = PTHREAD_RWLOCK_INITIALIZER;

static void *take(void *exclusively)
{
    lock_counting_waits(&stats, &lock, *(bool *)exclusively);
    pthread_rwlock_unlock(&lock);
    return NULL;
}

START_TEST(only_a_lock_that_is_taken_is_a_wait)
{
    bool held_exclusively = _i & 1, wanted_exclusively = _i & 2;
    bool waits = held_exclusively || wanted_exclusively;
    lock_counting_waits(&stats, &lock, held_exclusively);
    ck_assert_uint_eq(stats.lock_waits, 0);
    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, take, &wanted_exclusively), 0);
    while (waits && !stats.lock_waits)
        usleep(1000);
    pthread_rwlock_unlock(&lock);
    pthread_join(thread, NULL);
    ck_assert_uint_eq(stats.lock_waits, waits);
    ck_assert_int_eq(stats.lock_wait_ns > 0, waits);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, only_a_lock_that_is_taken_is_a_wait, 0, 4);
}
