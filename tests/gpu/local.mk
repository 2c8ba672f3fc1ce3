KERNEL_BENCH_FILES = \
	tests/bench/inputs.c tests/bench/samples.c tests/bench/table.c \
	tests/gpu/card.c tests/gpu/card.h \
	tests/gpu/client.c tests/gpu/client.h \
	tests/gpu/kernel_bench.c \
	tests/gpu/plan.h \
	tests/gpu/pushes.c tests/gpu/pushes.h \
	tests/gpu/pytorch.c tests/gpu/pytorch.h
KERNEL_BENCH_LIBS = tests/support/libcluster.la libparamd.la -lm

# The benchmark's own logic, at small sizes on the stand-in.
check_PROGRAMS += tests/gpu/kernel_bench_test
TESTS += tests/gpu/kernel_bench_test
tests_gpu_kernel_bench_test_CPPFLAGS = $(STANDIN_CPPFLAGS)
tests_gpu_kernel_bench_test_LDADD = $(STANDIN_LIBS) $(KERNEL_BENCH_LIBS)
tests_gpu_kernel_bench_test_SOURCES = $(KERNEL_BENCH_FILES) tests/gpu/plan_standin.c

# make_bundle.sh tells the source tree's files from the build's programs by their dots.
GPU_BUNDLE_FILES = tests/data/vectors.jsonl tests/gpu/memcheck_daemon.sh tests/gpu/torch_times.py \
	$(subst $(top_srcdir)/,,$(wildcard $(top_srcdir)/tests/data/checkpoint-v1-keyed/*))
HOST_ONLY_TESTS = tests/system/config_test \
	tests/system/host_memory_test tests/system/memory_test tests/system/tls_test
GPU_BUNDLE_BINARIES = $(bin_PROGRAMS) $(noinst_PROGRAMS) \
	$(filter-out $(HOST_ONLY_TESTS),$(filter tests/system/%,$(check_PROGRAMS)))
GPU_BUNDLE = $(abs_top_builddir)/bundle
EXTRA_DIST += $(GPU_BUNDLE_FILES) tests/gpu/make_bundle.sh tests/gpu/run_bundle.sh

.PHONY: gpu-bundle
if HAVE_CUDA
noinst_PROGRAMS += tests/gpu/kernel_bench
tests_gpu_kernel_bench_CPPFLAGS = $(AM_CPPFLAGS) $(CUDA_CFLAGS)
tests_gpu_kernel_bench_LDADD = kernels/libcuda.a server/libshard.la $(KERNEL_BENCH_LIBS) $(CUDA_LIBS)
tests_gpu_kernel_bench_SOURCES = $(KERNEL_BENCH_FILES) tests/gpu/plan_gpu.c

gpu-bundle: $(GPU_BUNDLE_BINARIES)
	$(top_srcdir)/tests/gpu/make_bundle.sh '$(GPU_BUNDLE)' $(GPU_BUNDLE_BINARIES) $(GPU_BUNDLE_FILES)
else
gpu-bundle:
	@echo 'A GPU bundle needs a build with CUDA. Install nvcc, and configure again.' >&2; false
endif
