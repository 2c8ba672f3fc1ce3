check_LTLIBRARIES += tests/support/librelay.la
tests_support_librelay_la_SOURCES = tests/support/relay.c tests/support/relay.h

FAULT_TESTS = \
	tests/system/config_test \
	tests/system/daemon_test \
	tests/system/deadline_test \
	tests/system/resend_test \
	tests/system/restart_test
check_PROGRAMS += $(FAULT_TESTS)
TESTS += $(FAULT_TESTS) tests/system/stock_client_test.py
EXTRA_DIST += tests/system/stock_client_test.py
CONCURRENT_TESTS += tests/system/deadline_test tests/system/resend_test

tests_system_config_test_SOURCES = tests/system/config_test.c
tests_system_config_test_LDADD = tests/support/librelay.la $(LDADD)
tests_system_daemon_test_SOURCES = tests/system/daemon_test.c
tests_system_daemon_test_LDADD = tests/support/librelay.la $(LDADD)
tests_system_deadline_test_SOURCES = tests/system/deadline_test.c
tests_system_resend_test_SOURCES = tests/system/resend_test.c
tests_system_resend_test_LDADD = tests/support/librelay.la $(LDADD)
tests_system_restart_test_SOURCES = tests/system/restart_test.c
tests_system_restart_test_LDADD = tests/support/librelay.la $(LDADD)
