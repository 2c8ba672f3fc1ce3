# The wire: messages, framing, gRPC's set-up and credentials.
noinst_LTLIBRARIES += proto/libwire.la
proto_libwire_la_LIBADD = $(GRPC_LIBS) $(PROTOBUF_C_LIBS) $(OPENSSL_LIBS)
proto_libwire_la_SOURCES = \
	proto/certificate_dates.c proto/certificate_dates.h \
	proto/frame.c proto/frame.h \
	proto/history.c proto/history.h \
	proto/operations.c proto/operations.h \
	proto/rendezvous.c proto/rendezvous.h \
	proto/ring.c proto/ring.h \
	proto/secrets.c proto/secrets.h \
	proto/grpc_setup.c proto/grpc_setup.h
if GRPC_LOGS_THROUGH_ABSEIL
proto_libwire_la_SOURCES += proto/abseil_log.cc
endif
proto/abseil_log.lo: AM_CXXFLAGS = -std=c++17 -fvisibility=hidden $(CHECKING_CFLAGS)
# As C. Linked as C++, the library would not pass -lstdc++ on to the programs.
proto_libwire_la_LINK = $(LINK)
nodist_proto_libwire_la_SOURCES = proto/paramd.pb-c.c proto/paramd.pb-c.h

proto/paramd.pb-c.h: proto/paramd.proto
	$(AM_V_GEN)$(PROTOC_C) --proto_path=$(top_srcdir) --c_out=. proto/paramd.proto
proto/paramd.pb-c.c: proto/paramd.pb-c.h ;

BUILT_SOURCES += proto/paramd.pb-c.h
CLEANFILES += $(nodist_proto_libwire_la_SOURCES)
dist_pkgdata_DATA = proto/paramd.proto
