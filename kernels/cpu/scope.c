/* The state of a thread while it runs kernels. */
#include "kernels/kernels.h"

#ifdef __x86_64__
#include <xmmintrin.h>

enum { FLUSH_SUBNORMALS = 0x8040 }; /* MXCSR's FTZ and DAZ */

static uint64_t get_control(void)
{
    return _mm_getcsr();
}

static void set_control(uint64_t control)
{
    _mm_setcsr((unsigned)control);
}
#else
enum { FLUSH_SUBNORMALS = 1 << 24 }; /* FPCR's FZ */

static uint64_t get_control(void)
{
    uint64_t control;
    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    return control;
}

static void set_control(uint64_t control)
{
    __asm__ volatile("msr fpcr, %0" : : "r"(control));
}
#endif

/* ThreadSanitizer is told about the deliberate races only, so it still checks the locked mode. */
#ifdef __SANITIZE_THREAD__
void AnnotateIgnoreWritesBegin(const char *file, int line);
void AnnotateIgnoreWritesEnd(const char *file, int line);

static void allow_races(bool allow)
{
    (allow ? AnnotateIgnoreWritesBegin : AnnotateIgnoreWritesEnd)(__FILE__, __LINE__);
}
#else
static void allow_races(bool allow)
{
    (void)allow;
}
#endif

struct kernel_scope kernels_enter(bool racing)
{
    struct kernel_scope scope = {get_control(), racing};
    set_control(scope.saved_control | FLUSH_SUBNORMALS);
    if (racing)
        allow_races(true);
    return scope;
}

void kernels_leave(struct kernel_scope scope)
{
    if (scope.racing)
        allow_races(false);
    set_control(scope.saved_control);
}
