lib_LTLIBRARIES += libparamd.la
include_HEADERS = client/include/paramd.h
pkgconfig_DATA = client/lib/paramd.pc
EXTRA_DIST += client/lib/libparamd.map

libparamd_la_LIBADD = proto/libwire.la common/libcommon.la -lm
libparamd_la_LDFLAGS = -version-info 0:0:0 -Wl,--exclude-libs,ALL -Wl,-Bsymbolic \
	-Wl,--version-script=$(top_srcdir)/client/lib/libparamd.map
EXTRA_libparamd_la_DEPENDENCIES = client/lib/libparamd.map
libparamd_la_SOURCES = $(CLIENT_LIBRARY_FILES) client/lib/grpc_log.c

# The daemon has it too, for its timed saves.
noinst_LTLIBRARIES += client/lib/libclient.la
client_lib_libclient_la_SOURCES = $(CLIENT_LIBRARY_FILES)

CLIENT_LIBRARY_FILES = \
	client/lib/batch.c client/lib/batch.h \
	client/lib/boundary.c \
	client/lib/call.c client/lib/call.h \
	client/lib/catalog.c \
	client/lib/checkpoint.c client/lib/checkpoint.h \
	client/lib/checkpoint_list.c \
	client/lib/chunks.c \
	client/lib/client.h \
	client/lib/cluster.c client/lib/cluster.h \
	client/lib/connect.c \
	client/lib/create.c \
	client/lib/credentials.c client/lib/credentials.h \
	client/lib/cursor_text.c \
	client/lib/definition.c client/lib/definition.h \
	client/lib/engine.c client/lib/engine.h \
	client/lib/follower.c client/lib/follower.h \
	client/lib/group_step.c \
	client/lib/handle.c client/lib/handle.h \
	client/lib/keys.c \
	client/lib/link.c client/lib/link.h \
	client/lib/local_copy.c client/lib/local_copy.h \
	client/lib/membership.c client/lib/membership.h \
	client/lib/pulled_ids.c client/lib/pulled_ids.h \
	client/lib/queries.c \
	client/lib/replica.c \
	client/lib/rows.c client/lib/rows.h \
	client/lib/transfer.c client/lib/transfer.h \
	client/lib/workers.c
