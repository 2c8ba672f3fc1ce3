lib_LTLIBRARIES += libparamd.la
include_HEADERS = client/include/paramd.h
pkgconfig_DATA = client/lib/paramd.pc
EXTRA_DIST += client/lib/libparamd.map

libparamd_la_LIBADD = client/files/libfiles.la proto/libwire.la common/libsafetensors.la \
	common/libcommon.la -lunistring -lm
libparamd_la_LDFLAGS = -version-info 0:0:0 -Wl,--exclude-libs,ALL -Wl,-Bsymbolic \
	-Wl,--version-script=$(top_srcdir)/client/lib/libparamd.map
EXTRA_libparamd_la_DEPENDENCIES = client/lib/libparamd.map
libparamd_la_SOURCES = $(CLIENT_LIBRARY_FILES) client/lib/grpc_log.c \
	client/lib/api/string_keys.c \
	client/lib/models/export.c \
	client/lib/models/import.c \
	client/lib/models/import_plan.c client/lib/models/import_plan.h \
	client/lib/models/import_source.c client/lib/models/import_source.h \
	client/lib/models/renaming.c client/lib/models/renaming.h \
	client/lib/models/request.c client/lib/models/request.h

# The daemon has these too, for its timed saves.
noinst_LTLIBRARIES += client/lib/libclient.la
client_lib_libclient_la_SOURCES = $(CLIENT_LIBRARY_FILES)

CLIENT_LIBRARY_FILES = \
	client/lib/api/admin_task.c client/lib/api/admin_task.h \
	client/lib/api/alter.c client/lib/api/alter.h \
	client/lib/api/batch.c client/lib/api/batch.h \
	client/lib/api/boundary.c client/lib/api/boundary.h \
	client/lib/api/catalog.c \
	client/lib/api/checkpoint.c client/lib/api/checkpoint.h \
	client/lib/api/checkpoint_list.c \
	client/lib/api/client.c client/lib/api/client.h \
	client/lib/api/compare.c \
	client/lib/api/create.c \
	client/lib/api/cursor.c client/lib/api/cursor.h \
	client/lib/api/definition.c client/lib/api/definition.h \
	client/lib/api/diagnosis.c \
	client/lib/api/drop.c \
	client/lib/api/edit.c client/lib/api/edit.h \
	client/lib/api/edit_calls.c \
	client/lib/api/follower.c client/lib/api/follower.h \
	client/lib/api/group.c \
	client/lib/api/jobs.c \
	client/lib/api/keys.c \
	client/lib/api/local_copy.c client/lib/api/local_copy.h \
	client/lib/api/manage.c \
	client/lib/api/membership.c client/lib/api/membership.h \
	client/lib/api/nodes.c client/lib/api/nodes.h \
	client/lib/api/queries.c \
	client/lib/api/replica.c \
	client/lib/api/scale.c \
	client/lib/api/scale_plan.c client/lib/api/scale_plan.h \
	client/lib/api/shard_calls.c client/lib/api/shard_calls.h \
	client/lib/api/status.c client/lib/api/status.h \
	client/lib/api/survey.c client/lib/api/survey.h \
	client/lib/api/upload.c client/lib/api/upload.h \
	client/lib/api/variable.c \
	client/lib/api/workers.c \
	client/lib/routing/chunks.c client/lib/routing/chunks.h \
	client/lib/routing/handle.c client/lib/routing/handle.h \
	client/lib/routing/overlap.c client/lib/routing/overlap.h \
	client/lib/routing/pulled_ids.c client/lib/routing/pulled_ids.h \
	client/lib/routing/repeats.c client/lib/routing/repeats.h \
	client/lib/routing/resplit.c client/lib/routing/resplit.h \
	client/lib/routing/rows.c client/lib/routing/rows.h \
	client/lib/routing/transfer.c client/lib/routing/transfer.h \
	client/lib/transport/call.c client/lib/transport/call.h \
	client/lib/transport/certificate_probe.c client/lib/transport/certificate_probe.h \
	client/lib/transport/cluster.c client/lib/transport/cluster.h \
	client/lib/transport/copier.c client/lib/transport/copier.h \
	client/lib/transport/credentials.c client/lib/transport/credentials.h \
	client/lib/transport/doorbells.c client/lib/transport/doorbells.h \
	client/lib/transport/engine.c client/lib/transport/engine.h \
	client/lib/transport/finder.c client/lib/transport/finder.h \
	client/lib/transport/grpc_transport.c client/lib/transport/grpc_transport.h \
	client/lib/transport/link.c client/lib/transport/link.h \
	client/lib/transport/losses.c client/lib/transport/losses.h \
	client/lib/transport/pending.c client/lib/transport/pending.h \
	client/lib/transport/shm_transport.c client/lib/transport/shm_transport.h \
	client/lib/transport/switching.c client/lib/transport/switching.h \
	client/lib/transport/threads.c client/lib/transport/threads.h \
	client/lib/transport/transport.h \
	client/lib/transport/witness.c client/lib/transport/witness.h
