# The player of scripts, which the fuzzers share with allocation_test and replay_test in tests/unit.
PLAYER_FILES = \
	tests/fuzz/digest.c tests/fuzz/digest.h \
	tests/fuzz/mirror.c tests/fuzz/mirror.h \
	tests/fuzz/payload.c tests/fuzz/payload.h \
	tests/fuzz/player.c tests/fuzz/player.h \
	tests/fuzz/require.h
PLAYER_MESSAGES = tests/fuzz/script.pb-c.c tests/fuzz/script.pb-c.h
PLAYER_LINK_FLAGS = -Wl,--wrap=getrandom
PLAYER_TEXTS = \
	tests/fuzz/scripts/alter.txtpb \
	tests/fuzz/scripts/checkpoint.txtpb \
	tests/fuzz/scripts/dense.txtpb \
	tests/fuzz/scripts/edit.txtpb \
	tests/fuzz/scripts/held.txtpb \
	tests/fuzz/scripts/history.txtpb \
	tests/fuzz/scripts/job.txtpb \
	tests/fuzz/scripts/keyed.txtpb \
	tests/fuzz/scripts/large.txtpb \
	tests/fuzz/scripts/mean.txtpb \
	tests/fuzz/scripts/nodes.txtpb \
	tests/fuzz/scripts/stale.txtpb \
	tests/fuzz/scripts/sync.txtpb \
	tests/fuzz/scripts/whole_tensor.txtpb
PLAYER_BINARIES = $(PLAYER_TEXTS:.txtpb=.bin)

tests/fuzz/script.pb-c.h: tests/fuzz/script.proto
	$(AM_V_GEN)$(PROTOC_C) --proto_path=$(top_srcdir) --c_out=. tests/fuzz/script.proto
tests/fuzz/script.pb-c.c: tests/fuzz/script.pb-c.h ;

$(PLAYER_BINARIES): %.bin: %.txtpb tests/fuzz/script.proto proto/paramd.proto
	@$(MKDIR_P) $(@D)
	$(AM_V_GEN)$(PROTOC_C) --proto_path=$(top_srcdir) --encode=fuzz.Script tests/fuzz/script.proto \
		<$< >$@.new && mv $@.new $@

BUILT_SOURCES += tests/fuzz/script.pb-c.h
CLEANFILES += $(PLAYER_MESSAGES) $(PLAYER_BINARIES) $(FUZZERS)

# libFuzzer needs clang, so what the fuzzers test is compiled a second time, when run.sh asks.
FUZZ_CC = clang
FUZZ_OBJECTS = tests/fuzz/objects
FUZZ_SANITIZERS = -fsanitize=address,undefined -fno-sanitize-recover=all
FUZZ_CHECKS = $(FUZZ_SANITIZERS) -fsanitize=fuzzer-no-link
fuzz_objects = $(patsubst %.c,$(FUZZ_OBJECTS)/%.o,$(filter %.c,$(1)))

$(FUZZ_OBJECTS)/%.o: %.c | $(BUILT_SOURCES)
	@$(MKDIR_P) $(@D)
	$(AM_V_CC)$(FUZZ_CC) $(DEFS) -DEXACT_ARENAS -I. $(AM_CPPFLAGS) $(XXHASH_CFLAGS) -std=c11 \
		-pthread -O1 -gline-tables-only $(FUZZ_CHECKS) -MMD -MP -c -o $@ $<
-include $(shell find $(FUZZ_OBJECTS) -name '*.d' 2>/dev/null)

# The kernels that a player runs get ASan alone, which is quick to compile.
$(FUZZ_OBJECTS)/kernels/cpu/sets/%.o: FUZZ_CHECKS = -fsanitize=address $(KERNEL_FLAGS)

FUZZERS = tests/fuzz/frame_fuzzer tests/fuzz/manifest_fuzzer tests/fuzz/npy_fuzzer \
	tests/fuzz/request_fuzzer tests/fuzz/safetensors_fuzzer
FUZZ_COMMON = tests/fuzz/fuzz.c $(common_libcommon_la_SOURCES) kernels/half.c
FUZZ_WIRE = proto/frame.c proto/operations.c proto/paramd.pb-c.c
FUZZ_SHARD = $(PLAYER_FILES) $(PLAYER_MESSAGES) $(FUZZ_WIRE) common/safetensors.c \
	$(filter-out kernels/cpu/sets/neon%,$(kernels_libkernels_la_SOURCES)) \
	$(kernels_libinitial_la_SOURCES) $(server_libshard_la_SOURCES) $(server_libcheckpoint_la_SOURCES) \
	$(filter %_handlers.c %/request_memory.c %/service.c,$(server_libdaemon_la_SOURCES)) \
	tests/support/process.c tests/support/scratch.c

tests/fuzz/frame_fuzzer: $(call fuzz_objects,$(FUZZ_WIRE))
tests/fuzz/manifest_fuzzer: $(call fuzz_objects,tests/fuzz/json_mutator.c)
tests/fuzz/npy_fuzzer: $(call fuzz_objects,client/cli/npy.c client/files/array.c \
	client/files/phrase.c client/lib/api/boundary.c)
tests/fuzz/request_fuzzer: $(call fuzz_objects,tests/fuzz/script_mutator.c)
tests/fuzz/safetensors_fuzzer: $(call fuzz_objects,tests/fuzz/json_mutator.c common/safetensors.c)

# What these two name but never run, such as the other kernels, comes from the ordinary build.
tests/fuzz/manifest_fuzzer tests/fuzz/request_fuzzer: $(call fuzz_objects,$(FUZZ_SHARD)) \
	kernels/libkernels.la server/libdaemon.la $(PLAYER_BINARIES)
tests/fuzz/manifest_fuzzer tests/fuzz/request_fuzzer: FUZZ_LINK = \
	kernels/.libs/libkernels.a server/.libs/libdaemon.a $(PLAYER_LINK_FLAGS) -labsl_synchronization

$(FUZZERS): %: $(FUZZ_OBJECTS)/%.o $(call fuzz_objects,$(FUZZ_COMMON))
	$(AM_V_CCLD)$(FUZZ_CC) $(FUZZ_SANITIZERS) -fsanitize=fuzzer -o $@ $(filter %.o,$^) $(FUZZ_LINK) \
		-lgrpc -lgpr $(PROTOBUF_C_LIBS) $(JANSSON_LIBS) $(XXHASH_LIBS) $(OPENSSL_LIBS) -lunistring

clean-local: clean-fuzzing
clean-fuzzing:
	rm -rf $(FUZZ_OBJECTS) tests/fuzz/work

EXTRA_DIST += $(FUZZERS:=.c) $(PLAYER_TEXTS) \
	tests/fuzz/found \
	tests/fuzz/fuzz.c tests/fuzz/fuzz.h \
	tests/fuzz/json_mutator.c tests/fuzz/json_mutator.h \
	tests/fuzz/run.sh \
	tests/fuzz/script.proto \
	tests/fuzz/script_mutator.c
