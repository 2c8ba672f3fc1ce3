# The .npy parser stands alone, so that tests can give it bytes.
noinst_LTLIBRARIES += client/cli/libnpy.la
client_cli_libnpy_la_SOURCES = client/cli/npy.c client/cli/npy.h
client_cli_libnpy_la_LIBADD = client/files/libfiles.la

bin_PROGRAMS += paramctl
paramctl_LDADD = client/cli/libnpy.la libparamd.la common/libsafetensors.la common/libcommon.la \
	$(JANSSON_LIBS) -lunistring -lm
paramctl_SOURCES = \
	client/cli/change.c \
	client/cli/checkpoint.c \
	client/cli/checkpoint_list.c client/cli/checkpoint_list.h \
	client/cli/commands.c client/cli/command.h \
	client/cli/compare.c \
	client/cli/connection.c \
	client/cli/create.c \
	client/cli/delete.c \
	client/cli/derived.c \
	client/cli/description.c client/cli/description.h \
	client/cli/doctor.c \
	client/cli/edit.c \
	client/cli/export.c \
	client/cli/failure.c client/cli/failure.h \
	client/cli/follow.c \
	client/cli/format.c client/cli/format.h \
	client/cli/get.c \
	client/cli/help.c \
	client/cli/ids.c client/cli/ids.h \
	client/cli/import.c \
	client/cli/inspect.c \
	client/cli/interruption.c client/cli/interruption.h \
	client/cli/invocation.c \
	client/cli/jobs.c \
	client/cli/json_line.h \
	client/cli/main.c \
	client/cli/manage.c client/cli/manage.h \
	client/cli/model_file.c client/cli/model_file.h \
	client/cli/nodes.c client/cli/nodes.h \
	client/cli/not_finite.c client/cli/not_finite.h \
	client/cli/npy_file.c client/cli/npy_file.h \
	client/cli/parse.c client/cli/parse.h \
	client/cli/progress.c client/cli/progress.h \
	client/cli/push.c \
	client/cli/put.c \
	client/cli/scale.c \
	client/cli/scan.c \
	client/cli/selection_flags.c client/cli/selection_flags.h \
	client/cli/status.c \
	client/cli/table.c client/cli/table.h \
	client/cli/top/command.c \
	client/cli/top/json.c \
	client/cli/top/monitor.c client/cli/top/monitor.h \
	client/cli/top/screen.c \
	client/cli/top/sparkline.c client/cli/top/sparkline.h \
	client/cli/top/views.h \
	client/cli/words.c client/cli/words.h \
	client/cli/workers.c client/cli/workers.h

PARAMCTL_TESTS = tests/unit/npy_parser_test tests/system/npy_test tests/system/paramctl_test \
	tests/system/export_test tests/system/paramctl_checkpoint_test \
	tests/system/export_keyed_test tests/system/paramctl_keyed_test tests/system/paramctl_follow_test \
	tests/system/paramctl_names_test tests/system/paramctl_top_test
check_PROGRAMS += $(PARAMCTL_TESTS)
TESTS += $(PARAMCTL_TESTS)

PARAMCTL_FIXTURE = tests/system/paramctl_fixture.c tests/system/paramctl_fixture.h
NUMPY_FIXTURE = $(PARAMCTL_FIXTURE) tests/system/paramctl_numpy.c tests/system/paramctl_numpy.h
tests_system_export_keyed_test_SOURCES = tests/system/export_keyed_test.c $(NUMPY_FIXTURE)
tests_system_export_test_SOURCES = tests/system/export_test.c $(NUMPY_FIXTURE)
tests_system_npy_test_SOURCES = tests/system/npy_test.c $(PARAMCTL_FIXTURE)
tests_system_paramctl_checkpoint_test_SOURCES = tests/system/paramctl_checkpoint_test.c \
	$(PARAMCTL_FIXTURE) client/cli/format.c client/cli/progress.c
tests_system_paramctl_checkpoint_test_LDADD = client/files/libfiles.la $(LDADD) -lunistring
tests_system_paramctl_follow_test_SOURCES = tests/system/paramctl_follow_test.c $(PARAMCTL_FIXTURE)
tests_system_paramctl_keyed_test_SOURCES = tests/system/paramctl_keyed_test.c $(NUMPY_FIXTURE)
tests_system_paramctl_names_test_SOURCES = tests/system/paramctl_names_test.c $(PARAMCTL_FIXTURE)
tests_system_paramctl_top_test_SOURCES = tests/system/paramctl_top_test.c $(PARAMCTL_FIXTURE) \
	client/cli/format.c client/cli/top/sparkline.c
tests_system_paramctl_top_test_LDADD = client/files/libfiles.la $(LDADD) -lunistring
tests_system_paramctl_test_SOURCES = tests/system/paramctl_test.c $(PARAMCTL_FIXTURE)
tests_unit_npy_parser_test_SOURCES = tests/unit/npy_parser_test.c
tests_unit_npy_parser_test_LDADD = client/cli/libnpy.la common/libcommon.la $(LDADD)
