# What the bundle needs from the source tree. make_bundle.sh knows these from programs by their dots.
GPU_BUNDLE_FILES = tests/data/vectors.jsonl tests/gpu/memcheck_daemon.sh tests/gpu/torch_times.py
GPU_BUNDLE_BINARIES = $(bin_PROGRAMS) $(noinst_PROGRAMS) $(filter tests/system/%,$(check_PROGRAMS))
GPU_BUNDLE = gpu-bundle.d
EXTRA_DIST += $(GPU_BUNDLE_FILES) tests/gpu/make_bundle.sh tests/gpu/run_bundle.sh

.PHONY: gpu-bundle
gpu-bundle: $(GPU_BUNDLE_BINARIES)
	$(top_srcdir)/tests/gpu/make_bundle.sh '$(GPU_BUNDLE)' $(GPU_BUNDLE_BINARIES) $(GPU_BUNDLE_FILES)
