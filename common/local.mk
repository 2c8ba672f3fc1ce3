# What both ends use and the wire does not. It knows nothing of gRPC or protobuf.
noinst_LTLIBRARIES += common/libcommon.la
common_libcommon_la_CFLAGS = $(AM_CFLAGS) -ftree-vectorize
common_libcommon_la_LIBADD = kernels/libhalf.la kernels/libinitial.la
common_libcommon_la_SOURCES = \
	common/address.c common/address.h \
	common/alarm.h \
	common/arena.c common/arena.h \
	common/clock.h \
	common/container_of.h \
	common/duration.c common/duration.h \
	common/error.c common/error.h \
	common/fingerprint.h \
	common/history.c common/history.h \
	common/job.c common/job.h \
	common/key_table.c common/key_table.h \
	common/limits.h \
	common/loan.h \
	common/locks.h \
	common/merge.c common/merge.h \
	common/pages.c common/pages.h \
	common/placement.c common/placement.h \
	common/random_id.h \
	common/size.c common/size.h \
	common/spin.h \
	common/streaming.h \
	common/values.c common/values.h

noinst_LTLIBRARIES += common/libsafetensors.la
common_libsafetensors_la_LIBADD = $(JANSSON_LIBS)
common_libsafetensors_la_SOURCES = common/safetensors.c common/safetensors.h
