/*
 * The threads of a warp, as fibers. Each runs until it ends or has to wait at a shuffle, which is
 * as far out of step as a GPU may let it get. One that ends hands its fiber to the next.
 */
#include <sys/mman.h>
#include <ucontext.h>

#include "tests/standin/intrinsics.h"
#include "tests/standin/standin.h"

enum { STACK_BYTES = 256 << 10 };

/* For __builtin_setjmp. swapcontext would make a system call, and ASan does not support it. */
typedef void *resume_point[5];

struct fiber {
    resume_point resume;
    bool made;
    unsigned lane;

    uint32_t mask; /* of the shuffle that it waits at, or 0 */
    uint64_t offered, received;
    unsigned source;
};

static _Thread_local struct warp {
    const struct grid *grid;
    uint32_t first_thread;
    unsigned next_lane; /* to be started */
    struct fiber *running;
    struct fiber *at_shuffle[CUDA_WARP_THREADS]; /* by lane */
    uint32_t waiting, released;                  /* of those */
    resume_point scheduler;
    struct fiber fibers[CUDA_WARP_THREADS];
} warp;

__thread struct standin_index threadIdx, blockIdx;

/* A caller must not assume that any register outlives these. */
#if __has_attribute(noipa)
#define SWITCHING __attribute__((noipa, no_sanitize("address", "undefined")))
#else
#define SWITCHING __attribute__((noinline, no_sanitize("address", "undefined")))
#endif

SWITCHING static void jump(resume_point to)
{
    __builtin_longjmp(to, 1);
}

SWITCHING static void yield(void)
{
    if (!__builtin_setjmp(warp.running->resume))
        jump(warp.scheduler);
}

static void run_lanes(void)
{
    for (;; yield()) {
        while (warp.next_lane < CUDA_WARP_THREADS) {
            warp.running->lane = warp.next_lane++;
            threadIdx.x = warp.first_thread + warp.running->lane;
            warp.grid->kernel(warp.grid->jobs, warp.grid->job_count);
        }
    }
}

SWITCHING static void make_fiber(void)
{
    static _Thread_local ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_size = STACK_BYTES;
    context.uc_stack.ss_sp =
        mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(context.uc_stack.ss_sp != MAP_FAILED, "out of memory");
    makecontext(&context, run_lanes, 0);
    warp.running->made = true;
    setcontext(&context);
}

SWITCHING static void resume(struct fiber *fiber)
{
    warp.running = fiber;
    threadIdx.x = warp.first_thread + fiber->lane;
    if (__builtin_setjmp(warp.scheduler))
        return;
    if (warp.running->made)
        jump(warp.running->resume);
    make_fiber();
}

static void exchange(uint32_t mask)
{
    for (uint32_t left = mask; left; left &= left - 1) {
        struct fiber *fiber = warp.at_shuffle[__builtin_ctz(left)];
        REQUIRE(fiber->mask == mask, "lanes shuffle with different masks");
        fiber->received = warp.at_shuffle[fiber->source]->offered;
    }
    warp.waiting &= ~mask;
    warp.released |= mask;
}

uint64_t standin_shuffle(uint32_t mask, uint64_t value, unsigned source)
{
    struct fiber *fiber = warp.running;
    REQUIRE(mask >> fiber->lane & mask >> source & 1, "a shuffle with a lane outside its mask");
    fiber->mask = mask;
    fiber->offered = value;
    fiber->source = source;
    warp.at_shuffle[fiber->lane] = fiber;
    warp.waiting |= 1U << fiber->lane;
    if ((warp.waiting & mask) == mask)
        exchange(mask);
    yield();
    return fiber->received;
}

void warp_run(const struct grid *grid, uint32_t first_thread)
{
    warp.grid = grid;
    warp.first_thread = first_thread;
    warp.next_lane = 0;
    for (struct fiber *fresh = warp.fibers; warp.released || warp.next_lane < CUDA_WARP_THREADS;) {
        struct fiber *next =
            warp.released ? warp.at_shuffle[__builtin_ctz(warp.released)] : fresh++;
        warp.released &= warp.released - 1;
        resume(next);
    }
    REQUIRE(!warp.waiting, "a shuffle waits for a lane that has ended");
}
