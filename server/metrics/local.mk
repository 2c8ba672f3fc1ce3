noinst_LTLIBRARIES += server/libmetrics.la
server_libmetrics_la_CFLAGS = $(AM_CFLAGS) $(HTTPD_CFLAGS)
server_libmetrics_la_LIBADD = $(HTTPD_LIBS)
server_libmetrics_la_SOURCES = server/metrics/metrics.c server/metrics/metrics.h
