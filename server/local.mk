# A shard in memory: its store, its groups, its operations and its log. It has no socket and no file.
noinst_LTLIBRARIES += server/libshard.la
server_libshard_la_CFLAGS = $(AM_CFLAGS) $(XXHASH_CFLAGS) -ftree-vectorize
server_libshard_la_LIBADD = kernels/libkernels.la common/libcommon.la $(XXHASH_LIBS) -lunistring -lm
server_libshard_la_SOURCES = \
	server/groups/applying.c server/groups/applying.h \
	server/groups/coordinator.c server/groups/coordinator.h \
	server/groups/group.c server/groups/group.h \
	server/replication/copy.c server/replication/copy.h \
	server/replication/decoding.h \
	server/replication/encode.c \
	server/replication/flow.h \
	server/replication/flow_queue.c server/replication/flow_queue.h \
	server/replication/format.h \
	server/replication/forwarding.c server/replication/forwarding.h \
	server/replication/inflow.c server/replication/inflow.h \
	server/replication/oplog.c server/replication/oplog.h \
	server/replication/outflow.c server/replication/outflow.h \
	server/replication/outline.c server/replication/outline.h \
	server/replication/pieces.c server/replication/pieces.h \
	server/replication/replay.c server/replication/replay.h \
	server/replication/replay_rows.c \
	server/replication/wire.c server/replication/wire.h \
	server/shard/alter.c server/shard/alter.h \
	server/shard/barrier.c server/shard/barrier.h \
	server/shard/clients.c server/shard/clients.h \
	server/shard/commit.c server/shard/commit.h \
	server/shard/copies.c server/shard/copies.h \
	server/shard/data.c server/shard/data.h \
	server/shard/drops.c server/shard/drops.h \
	server/shard/edit_marks.c server/shard/edit_marks.h \
	server/shard/edit_request.h \
	server/shard/edits.c server/shard/edits.h \
	server/shard/gate.c server/shard/gate.h \
	server/shard/groups.c server/shard/groups.h \
	server/shard/history.c server/shard/history.h \
	server/shard/importing.c server/shard/importing.h \
	server/shard/jobs.c server/shard/jobs.h \
	server/shard/keys.c server/shard/keys.h \
	server/shard/making.c server/shard/making.h \
	server/shard/mean.c server/shard/mean.h \
	server/shard/moves.c server/shard/moves.h \
	server/shard/news.c server/shard/news.h \
	server/shard/old_shapes.c server/shard/old_shapes.h \
	server/shard/pending_edits.c server/shard/pending_edits.h \
	server/shard/plan.c server/shard/plan.h \
	server/shard/removal.c server/shard/removal.h \
	server/shard/request.h \
	server/shard/restore.c server/shard/restore.h \
	server/shard/sessions.c server/shard/sessions.h \
	server/shard/shard.c server/shard/shard.h \
	server/shard/staged_parts.c server/shard/staged_parts.h \
	server/shard/staging.c server/shard/staging.h \
	server/shard/step.c server/shard/step.h \
	server/shard/succession.c server/shard/succession.h \
	server/shard/sync.c server/shard/sync.h \
	server/shard/tidying.c server/shard/tidying.h \
	server/shard/tries.c server/shard/tries.h \
	server/shard/turns.c server/shard/turns.h \
	server/shard/variables.c server/shard/variables.h \
	server/store/alteration.c server/store/alteration.h \
	server/store/catalog.c server/store/catalog.h \
	server/store/catalog_search.c server/store/catalog_search.h \
	server/store/changes.c server/store/changes.h \
	server/store/chunk_copy.c server/store/chunk_copy.h \
	server/store/cpu/device.c \
	server/store/cpu/passes.c server/store/cpu/passes.h \
	server/store/cpu/thread_pool.c server/store/cpu/thread_pool.h \
	server/store/definition.c server/store/definition.h \
	server/store/device.h \
	server/store/difference.c server/store/difference.h \
	server/store/export.c \
	server/store/finite.c server/store/finite.h \
	server/store/follow.c server/store/follow.h \
	server/store/freeze.c server/store/freeze.h \
	server/store/growth.c server/store/growth.h \
	server/store/import.c \
	server/store/jobs.c server/store/jobs.h \
	server/store/keyed/admission.c server/store/keyed/admission.h \
	server/store/keyed/eviction.c server/store/keyed/eviction.h \
	server/store/keyed/keyed.c server/store/keyed/keyed.h \
	server/store/keyed/space.c server/store/keyed/space.h \
	server/store/keyed/packing.c server/store/keyed/packing.h \
	server/store/keyed/shrinking.c server/store/keyed/shrinking.h \
	server/store/lifecycle.c server/store/lifecycle.h \
	server/store/memory.c server/store/memory.h \
	server/store/moving.c server/store/moving.h \
	server/store/name.c server/store/name.h \
	server/store/optimizer.c server/store/optimizer.h \
	server/store/packing.c server/store/packing.h \
	server/store/pass.c server/store/pass.h \
	server/store/progress.c server/store/progress.h \
	server/store/queries.c server/store/queries.h \
	server/store/quota.c server/store/quota.h \
	server/store/redefinition.c server/store/redefinition.h \
	server/store/row_index.c server/store/row_index.h \
	server/store/rows.c server/store/rows.h \
	server/store/scan.c server/store/scan.h \
	server/store/selection.h \
	server/store/stats.c server/store/stats.h \
	server/store/store.c server/store/store.h \
	server/store/update.c server/store/update.h \
	server/store/variable.c server/store/variable.h \
	server/store/whole_tensor.c server/store/whole_tensor.h

# Checkpoints, and what they need of the host.
noinst_LTLIBRARIES += server/libcheckpoint.la
server_libcheckpoint_la_CFLAGS = $(AM_CFLAGS) $(XXHASH_CFLAGS)
server_libcheckpoint_la_LIBADD = common/libsafetensors.la -lm
server_libcheckpoint_la_SOURCES = \
	server/base/allocator.c server/base/allocator.h \
	server/base/log.c server/base/log.h \
	server/base/log_output.c server/base/log_output.h \
	server/base/problems.c server/base/problems.h \
	server/base/resolve.c server/base/resolve.h \
	server/base/spawn.c server/base/spawn.h \
	server/checkpoint/after_save.c server/checkpoint/after_save.h \
	server/checkpoint/base.c server/checkpoint/base.h \
	server/checkpoint/checksum.h \
	server/checkpoint/data_dir.c server/checkpoint/data_dir.h \
	server/checkpoint/description.c server/checkpoint/description.h \
	server/checkpoint/directory.c server/checkpoint/directory.h \
	server/checkpoint/files.c server/checkpoint/files.h \
	server/checkpoint/history.c server/checkpoint/history.h \
	server/checkpoint/job_task.c server/checkpoint/job_task.h \
	server/checkpoint/jobs.c server/checkpoint/jobs.h \
	server/checkpoint/increment.c server/checkpoint/increment.h \
	server/checkpoint/json.h \
	server/checkpoint/later_keys.c server/checkpoint/later_keys.h \
	server/checkpoint/listing.c server/checkpoint/listing.h \
	server/checkpoint/load.c server/checkpoint/load.h \
	server/checkpoint/load_rows.c server/checkpoint/load_rows.h \
	server/checkpoint/manifest.c server/checkpoint/manifest.h \
	server/checkpoint/merge.c server/checkpoint/merge.h \
	server/checkpoint/notes.c server/checkpoint/notes.h \
	server/checkpoint/offsite.c server/checkpoint/offsite.h \
	server/checkpoint/owner.c server/checkpoint/owner.h \
	server/checkpoint/partitions.c server/checkpoint/partitions.h \
	server/checkpoint/reader.c server/checkpoint/reader.h \
	server/checkpoint/resume.c server/checkpoint/resume.h \
	server/checkpoint/resume_groups.c server/checkpoint/resume_groups.h \
	server/checkpoint/runner.c server/checkpoint/runner.h \
	server/checkpoint/save.c server/checkpoint/save.h \
	server/checkpoint/start.c server/checkpoint/start.h \
	server/checkpoint/task.c server/checkpoint/task.h \
	server/checkpoint/task_state.h \
	server/checkpoint/tensors.c server/checkpoint/tensors.h

CUDA_DEVICE_FILES = \
	server/store/cuda/copies.c \
	server/store/cuda/device.c \
	server/store/cuda/gpu.h \
	server/store/cuda/lane.c server/store/cuda/lane.h \
	server/store/cuda/pieces.c server/store/cuda/pieces.h \
	server/store/cuda/pinned.c server/store/cuda/pinned.h \
	server/store/cuda/stage.c server/store/cuda/stage.h

noinst_LIBRARIES += server/libgpu.a
server_libgpu_a_CFLAGS = $(AM_CFLAGS) $(CUDA_CFLAGS)
GPU_LIBS = server/libgpu.a
if HAVE_CUDA
server_libgpu_a_SOURCES = $(CUDA_DEVICE_FILES)
GPU_LIBS += kernels/libcuda.a
else
server_libgpu_a_SOURCES = server/store/cuda/absent.c
endif

bin_PROGRAMS += paramd
paramd_SOURCES =
paramd_LDADD = server/libdaemon.la $(GPU_LIBS) server/libshard.la $(CUDA_LIBS) $(JEMALLOC_LIBS)

# All of it, main too, but for its store and its GPU. The tests link it with another GPU.
noinst_LTLIBRARIES += server/libdaemon.la
server_libdaemon_la_CFLAGS = $(AM_CFLAGS)
server_libdaemon_la_LIBADD = server/libcheckpoint.la server/libmetrics.la client/lib/libclient.la \
	proto/libwire.la $(SYSTEMD_LIBS)
server_libdaemon_la_SOURCES = \
	server/base/address_space.c server/base/address_space.h \
	server/base/descriptors.c server/base/descriptors.h \
	server/base/request_memory.c server/base/request_memory.h \
	server/base/watchdog.c server/base/watchdog.h \
	server/config/access.c server/config/access.h \
	server/config/cgroup.c server/config/cgroup.h \
	server/config/command_line.c server/config/command_line.h \
	server/config/config_file.c server/config/config_file.h \
	server/config/exposure.c server/config/exposure.h \
	server/config/host_memory.c server/config/host_memory.h \
	server/config/managed.c server/config/managed.h \
	server/config/own_certificate.c server/config/own_certificate.h \
	server/config/setting_fields.h \
	server/config/setting_values.c server/config/setting_values.h \
	server/config/settings.c server/config/settings.h \
	server/daemon.c server/daemon.h \
	server/housekeeping.c server/housekeeping.h \
	server/launch.h \
	server/main.c \
	server/managed.c server/managed.h \
	server/process.c server/process.h \
	server/reload.c server/reload.h \
	server/rpc/audit.c server/rpc/audit.h \
	server/rpc/call.c server/rpc/call.h \
	server/rpc/checkpoint_handlers.c \
	server/rpc/cursor_handlers.c \
	server/rpc/data_handlers.c \
	server/rpc/dispatch.c server/rpc/dispatch.h \
	server/rpc/expiry_log.c server/rpc/expiry_log.h \
	server/rpc/group_handlers.c \
	server/rpc/history_handlers.c \
	server/rpc/job_handlers.c \
	server/rpc/listener.c server/rpc/listener.h \
	server/rpc/move_handlers.c \
	server/rpc/node_handlers.c \
	server/rpc/outbox.c server/rpc/outbox.h \
	server/rpc/peer_calls.c server/rpc/peer_calls.h \
	server/rpc/poll_backoff.c server/rpc/poll_backoff.h \
	server/rpc/pollers.c server/rpc/pollers.h \
	server/rpc/port.c server/rpc/port.h \
	server/rpc/requester.c server/rpc/requester.h \
	server/rpc/requests.c server/rpc/requests.h \
	server/rpc/ring_outbox.c server/rpc/ring_outbox.h \
	server/rpc/ring_pool.c server/rpc/ring_pool.h \
	server/rpc/ring_stream.c server/rpc/ring_stream.h \
	server/rpc/scope.c server/rpc/scope.h \
	server/rpc/server.c server/rpc/server.h \
	server/rpc/service.c server/rpc/service.h \
	server/rpc/standard/health.c server/rpc/standard/health.h \
	server/rpc/standard/reflection.c server/rpc/standard/reflection.h \
	server/rpc/variable_handlers.c \
	server/self_call.c server/self_call.h \
	server/timed_saves.c server/timed_saves.h

DESCRIBED_PROTOS = proto/paramd.proto server/rpc/standard/health.proto \
	server/rpc/standard/reflection.proto
nodist_server_libdaemon_la_SOURCES = \
	server/rpc/standard/descriptors.inc \
	server/rpc/standard/health.pb-c.c server/rpc/standard/health.pb-c.h \
	server/rpc/standard/outline.pb-c.c server/rpc/standard/outline.pb-c.h \
	server/rpc/standard/reflection.pb-c.c server/rpc/standard/reflection.pb-c.h
BUILT_SOURCES += $(nodist_server_libdaemon_la_SOURCES)
CLEANFILES += $(nodist_server_libdaemon_la_SOURCES)
EXTRA_DIST += $(DESCRIBED_PROTOS) server/rpc/standard/outline.proto

server/%.pb-c.c server/%.pb-c.h: server/%.proto
	$(AM_V_GEN)$(PROTOC_C) --proto_path=$(top_srcdir) --c_out=. server/$*.proto

# For reflection: the bytes of a FileDescriptorSet, as the inside of a C array.
server/rpc/standard/descriptors.inc: $(DESCRIBED_PROTOS)
	$(AM_V_GEN)$(MKDIR_P) $(@D) && \
	$(PROTOC_C) --proto_path=$(top_srcdir) --descriptor_set_out=$@.bin $(DESCRIBED_PROTOS) && \
	od -An -v -tu1 $@.bin | sed 's/[0-9][0-9]*/&,/g' >$@ && rm $@.bin
