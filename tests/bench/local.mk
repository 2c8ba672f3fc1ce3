noinst_PROGRAMS += tests/bench/bench
tests_bench_bench_LDADD = server/libshard.la tests/support/libcluster.la libparamd.la -lm
tests_bench_bench_SOURCES = \
	tests/bench/ballast.c tests/bench/ballast.h \
	tests/bench/checkpoints.c \
	tests/bench/contention.c \
	tests/bench/crowd.c tests/bench/crowd.h \
	tests/bench/failover.c tests/bench/failover.h \
	tests/bench/failover_costs.c \
	tests/bench/failover_pauses.c \
	tests/bench/flags.c tests/bench/flags.h \
	tests/bench/following.c \
	tests/bench/inputs.c tests/bench/inputs.h \
	tests/bench/kernels.c \
	tests/bench/keyed.c \
	tests/bench/loopback.c tests/bench/loopback.h \
	tests/bench/main.c \
	tests/bench/managed.c tests/bench/managed.h \
	tests/bench/measure.c tests/bench/measure.h \
	tests/bench/moves.c \
	tests/bench/moves_afterwards.c tests/bench/moves_afterwards.h \
	tests/bench/plain_files.c tests/bench/plain_files.h \
	tests/bench/plain_loop.c tests/bench/plain_loop.h \
	tests/bench/rates.c \
	tests/bench/samples.c tests/bench/samples.h \
	tests/bench/scaling.c \
	tests/bench/sections.h \
	tests/bench/serving.c tests/bench/serving.h \
	tests/bench/subnormals.c \
	tests/bench/table.c tests/bench/table.h \
	tests/bench/worker.c tests/bench/worker.h \
	tests/bench/workloads.c tests/bench/workloads.h
EXTRA_DIST += tests/bench/peers tests/bench/torch_step.py

include tests/gpu/local.mk
