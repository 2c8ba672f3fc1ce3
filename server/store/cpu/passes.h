/* A pass on the CPU: takes the locks, runs the kernels, splits large work. */
#ifndef STORE_CPU_PASSES_H
#define STORE_CPU_PASSES_H

#include "server/store/cpu/thread_pool.h"
#include "server/store/pass.h"

/* Puts the refs in the order that cpu_run_pass needs. False if memory has run out. */
bool cpu_order_refs(struct pass *pass, struct arena *arena);

void cpu_run_pass(const struct pass *pass, const struct instruction_set *set,
                  struct thread_pool *pool);

/* Of different variables. Threads share the passes if none is worth splitting. */
void cpu_run_together(const struct pass *const *passes, size_t count,
                      const struct instruction_set *set, struct thread_pool *pool);

#endif
