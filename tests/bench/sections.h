/* Each section prints its figures, and aborts if the work that it timed was not really done. */
#ifndef BENCH_SECTIONS_H
#define BENCH_SECTIONS_H

void bench_kernels(void);
void bench_rates(void);
void bench_subnormals(void);
void bench_workloads(void);
void bench_checkpoints(void);
void bench_keyed(void);
void bench_following(void);

/* The workloads on a shard with that --device, beside a CPU shard. */
void bench_compare(const char *device);

#endif
