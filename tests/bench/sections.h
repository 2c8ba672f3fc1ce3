/* Each section prints its figures, and aborts if the work that it timed was not really done. */
#ifndef BENCH_SECTIONS_H
#define BENCH_SECTIONS_H

enum { EXIT_USAGE = 2 };

void bench_kernels(void);
void bench_rates(void);
void bench_subnormals(void);
void bench_workloads(void);
void bench_locking(void);
void bench_crowds(void);
void bench_scaling(void);
void bench_shards(void);
void bench_checkpoints(void);
void bench_keyed(void);
void bench_following(void);

/* These have arguments of their own, which follow argv[0]. They exit for a mistake in them. */
void bench_failover(int argc, char **argv);
void bench_moves(int argc, char **argv);

/* The workloads on a shard with that --device, beside a CPU shard. */
void bench_compare(const char *device);

/* A runner for peers/compare.py: adam on 16 MiB, or rowwise_adagrad on 4,096 of 1M rows x 64. */
void bench_kernel_in_turns(const char *rule);

#endif
