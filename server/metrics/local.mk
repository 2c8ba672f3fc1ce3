noinst_LTLIBRARIES += server/libmetrics.la
server_libmetrics_la_CFLAGS = $(AM_CFLAGS) $(HTTPD_CFLAGS)
server_libmetrics_la_LIBADD = $(HTTPD_LIBS)
server_libmetrics_la_SOURCES = \
	server/metrics/collect.h \
	server/metrics/collect_groups.c \
	server/metrics/collect_jobs.c \
	server/metrics/collect_node.c \
	server/metrics/collect_process.c \
	server/metrics/collect_shard.c \
	server/metrics/diagnosis.c server/metrics/diagnosis.h \
	server/metrics/endpoint.c server/metrics/endpoint.h \
	server/metrics/listener.c server/metrics/listener.h \
	server/metrics/metrics.c server/metrics/metrics.h \
	server/metrics/probes.c server/metrics/probes.h \
	server/metrics/requests.c server/metrics/requests.h \
	server/metrics/scrape.c server/metrics/scrape.h \
	server/metrics/table.h \
	server/metrics/tls.c server/metrics/tls.h

METRICS_PYTHON_TESTS = tests/metrics/conf_test.py tests/metrics/endpoint_test.py \
	tests/metrics/failover_test.py tests/metrics/probes_test.py tests/metrics/values_test.py
check_PROGRAMS += tests/metrics/lock_waits_test
tests_metrics_lock_waits_test_LDADD = tests/support/libsuite.la server/libshard.la
TESTS += tests/metrics/lock_waits_test $(METRICS_PYTHON_TESTS)
EXTRA_DIST += conf/alerts.yml conf/dashboard.json $(METRICS_PYTHON_TESTS) \
	tests/metrics/alerts_test.yml tests/metrics/conftest.py tests/metrics/scraping.py
