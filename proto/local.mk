# What both ends share. libcommon knows nothing of gRPC or protobuf, so the store can use it.
noinst_LTLIBRARIES += proto/libcommon.la proto/libwire.la

proto_libcommon_la_CFLAGS = $(AM_CFLAGS) -ftree-vectorize
proto_libcommon_la_LIBADD = kernels/libhalf.la kernels/libinitial.la
proto_libcommon_la_SOURCES = \
	proto/address.c proto/address.h \
	proto/alarm.h \
	proto/arena.c proto/arena.h \
	proto/clock.h \
	proto/error.c proto/error.h \
	proto/key_table.c proto/key_table.h \
	proto/limits.h \
	proto/merge.c proto/merge.h \
	proto/pages.c proto/pages.h \
	proto/placement.c proto/placement.h \
	proto/random_id.h \
	proto/streaming.h \
	proto/values.c proto/values.h

noinst_LTLIBRARIES += proto/libsafetensors.la
proto_libsafetensors_la_LIBADD = $(JANSSON_LIBS)
proto_libsafetensors_la_SOURCES = proto/safetensors.c proto/safetensors.h

proto_libwire_la_LIBADD = $(GRPC_LIBS) $(PROTOBUF_C_LIBS) $(OPENSSL_LIBS)
proto_libwire_la_SOURCES = \
	proto/frame.c proto/frame.h \
	proto/operations.c proto/operations.h \
	proto/secrets.c proto/secrets.h \
	proto/transport.c proto/transport.h
nodist_proto_libwire_la_SOURCES = proto/paramd.pb-c.c proto/paramd.pb-c.h

proto/paramd.pb-c.h: proto/paramd.proto
	$(AM_V_GEN)$(PROTOC_C) --proto_path=$(top_srcdir) --c_out=. proto/paramd.proto
proto/paramd.pb-c.c: proto/paramd.pb-c.h ;

BUILT_SOURCES += proto/paramd.pb-c.h
CLEANFILES += $(nodist_proto_libwire_la_SOURCES)
dist_pkgdata_DATA = proto/paramd.proto
