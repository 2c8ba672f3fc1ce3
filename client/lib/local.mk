lib_LTLIBRARIES += libparamd.la
include_HEADERS = client/include/paramd.h
pkgconfig_DATA = client/lib/paramd.pc
EXTRA_DIST += client/lib/libparamd.map

libparamd_la_LIBADD = proto/libwire.la proto/libcommon.la -lm
libparamd_la_LDFLAGS = -version-info 0:0:0 -Wl,--exclude-libs,ALL -Wl,-Bsymbolic \
	-Wl,--version-script=$(top_srcdir)/client/lib/libparamd.map
EXTRA_libparamd_la_DEPENDENCIES = client/lib/libparamd.map
libparamd_la_SOURCES = \
	client/lib/batch.c client/lib/batch.h \
	client/lib/boundary.c \
	client/lib/call.c client/lib/call.h \
	client/lib/catalog.c \
	client/lib/chunks.c \
	client/lib/client.h \
	client/lib/cluster.c client/lib/cluster.h \
	client/lib/connect.c \
	client/lib/create.c \
	client/lib/definition.c client/lib/definition.h \
	client/lib/engine.c client/lib/engine.h \
	client/lib/group_step.c \
	client/lib/grpc_log.c \
	client/lib/handle.c client/lib/handle.h \
	client/lib/link.c client/lib/link.h \
	client/lib/membership.c client/lib/membership.h \
	client/lib/queries.c \
	client/lib/transfer.c client/lib/transfer.h \
	client/lib/workers.c
