noinst_LTLIBRARIES += server/libstore.la
server_libstore_la_CFLAGS = $(AM_CFLAGS) $(XXHASH_CFLAGS)
server_libstore_la_LIBADD = kernels/libkernels.la proto/libcommon.la $(XXHASH_LIBS) -lunistring
server_libstore_la_SOURCES = \
	server/store/catalog.c \
	server/store/data.c \
	server/store/definition.c server/store/definition.h \
	server/store/memory.c server/store/memory.h \
	server/store/optimizer.c server/store/optimizer.h \
	server/store/pass.c server/store/pass.h \
	server/store/queries.c \
	server/store/row_index.c server/store/row_index.h \
	server/store/sessions.c server/store/sessions.h \
	server/store/shard.h \
	server/store/step.c server/store/step.h \
	server/store/store.c server/store/store.h \
	server/store/unsplit.c server/store/unsplit.h \
	server/store/variable.c server/store/variable.h \
	server/store/workers.c server/store/workers.h

bin_PROGRAMS += paramd
paramd_CFLAGS = $(AM_CFLAGS) $(INIH_CFLAGS)
paramd_LDADD = server/libstore.la proto/libwire.la $(INIH_LIBS) $(JEMALLOC_LIBS)
paramd_SOURCES = \
	server/config_file.c server/config_file.h \
	server/log.c server/log.h \
	server/main.c \
	server/rpc/call.c server/rpc/call.h \
	server/rpc/data_handlers.c \
	server/rpc/server.c server/rpc/server.h \
	server/rpc/service.c server/rpc/service.h \
	server/rpc/variable_handlers.c \
	server/settings.c server/settings.h

dist_doc_DATA = conf/paramd.conf
