/* Flags and config files, as the daemon itself reads them. */
#include <ctype.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/limits.h"
#include "tests/support/credentials.h"
#include "tests/support/relay.h"
#include "tests/support/scratch.h"
#include "tests/support/suite.h"

static const char program[] = BUILT("paramd");

static char path[32];
static test_address address;

/* The file at `path` is in memory, and the daemon inherits it. */
static FILE *new_config(void)
{
    int fd = memfd_create("config", 0);
    snprintf(path, sizeof path, "/dev/fd/%d", fd);
    FILE *file = fdopen(fd, "w");
    ck_assert_ptr_nonnull(file);
    setbuf(file, NULL);
    return file;
}

struct daemon {
    pid_t pid;
    FILE *log;
    char first_line[2048];
};

/* Always on an address of the test's own, whatever the file says. `flag` may be NULL. */
static struct daemon start_daemon(const char *flag, const char *value)
{
    int log[2];
    ck_assert_int_eq(pipe2(log, O_CLOEXEC), 0);
    free_address(address);
    const char *argv[] = {program, "--listen", address, "--config", path, flag, value, NULL};
    struct daemon daemon = {process_start(argv, -1, log[1]), fdopen(log[0], "r")};
    close(log[1]);
    while (!strstr(daemon.first_line, "paramd"))
        ck_assert_ptr_nonnull(fgets(daemon.first_line, sizeof daemon.first_line, daemon.log));
    assert_contains(daemon.first_line, "listening on");
    return daemon;
}

static void stop_daemon(struct daemon *daemon)
{
    kill(daemon->pid, SIGINT);
    ck_assert_int_eq(process_wait(daemon->pid), 0);
    fclose(daemon->log);
}

static void assert_starts_as(const char *description)
{
    struct daemon daemon = start_daemon(NULL, NULL);
    assert_contains(daemon.first_line, description);
    stop_daemon(&daemon);
}

/* `line` is 0 for a fault that belongs to no one line. */
static void assert_refused(int line, const char *cause)
{
    free_address(address);
    int taken = listen_at(address); /* so that the daemon exits even if it accepts the file */
    struct process_output run =
        process_run((const char *[]){program, "--config", path, "--listen", address, NULL});
    close(taken);
    char place[64];
    snprintf(place, sizeof place, "%s:%d: ", path, line);
    ck_assert_int_eq(run.status, 2);
    assert_contains(run.err, line ? place : "paramd: ");
    assert_contains(run.err, cause);
    process_output_free(&run);
}

START_TEST(flags_win_over_the_file_and_both_reach_the_shard)
{
    fputs("threads = 5\ncluster-name = blue\nmemory-limit = 1.5G\ninstruction-set = scalar\n",
          new_config());
    struct daemon daemon = start_daemon("--threads", "3");
    paramd_client *client;
    struct paramd_cluster_status *status;
    assert_ok(paramd_connect(address, NULL, &client, &last_error));
    assert_ok(paramd_status(client, &status, &last_error));
    ck_assert_str_eq(status->name, "blue");
    ck_assert_uint_eq(status->shards[0]->threads, 3);
    ck_assert_uint_eq(status->shards[0]->memory_limit_bytes +
                          status->shards[0]->request_memory_bytes,
                      UINT64_C(3) << 29);
    ck_assert_str_eq(status->shards[0]->instruction_set, "scalar");
    paramd_free(status);
    paramd_close(client);
    stop_daemon(&daemon);
}
END_TEST

#define BOM "\xef\xbb\xbf"

static const char *const spellings[] = {
    "[paramd]\r\ncluster-name = blue\r\ninstruction-set = scalar\r\n\r\nthreads = 3\r\n",
    BOM "cluster-name=blue\ninstruction-set=scalar\nthreads=3",
    BOM "[paramd]\r\ncluster_name: blue\r\ninstruction_set: scalar\r\nthreads: 3",
    "# a\n; b\ncluster-name = blue # c\ninstruction-set = scalar ; d\n  # e\nthreads = 3\t#f\n",
    "[paramd] # [a] b\ncluster-name = blue\n  instruction-set = scalar\n\tthreads\t=\t3  \n",
};

START_TEST(a_file_reads_the_same_however_it_was_typed_or_saved)
{
    fputs(spellings[_i], new_config());
    assert_starts_as("cluster 'blue', scalar kernels, 3 threads");
}
END_TEST

/* A daemon never contacts the other addresses of its cluster. */
static void write_cluster(int shards, int address_bytes)
{
    FILE *file = new_config();
    fprintf(file, "shard = %d\ncluster = ", (shards - 1) % LIMIT_SHARDS);
    for (int i = 0; i < shards; i++)
        fprintf(file, "%s%0*d.invalid:7470", i ? ", " : "",
                address_bytes - (int)strlen(".invalid:7470"), i);
    fputs("\r\ncluster-name = long\r\n", file);
}

START_TEST(long_cluster_lines_are_read_whole)
{
    write_cluster(64, 30);
    assert_starts_as("shard 63 of 64 in cluster 'long'");
    write_cluster(LIMIT_SHARDS, LIMIT_ADDRESS_BYTES);
    assert_starts_as("shard 255 of 256 in cluster 'long'");
}
END_TEST

START_TEST(what_is_too_long_is_refused_and_never_cut_short)
{
    write_cluster(LIMIT_SHARDS + 1, LIMIT_ADDRESS_BYTES);
    assert_refused(2, "at most 256 shards");
    write_cluster(2, LIMIT_ADDRESS_BYTES + 1);
    assert_refused(2, "at most 261 bytes");
    fprintf(new_config(), "threads = 1%*s0\n", 1 << 20, "");
    assert_refused(1, "a line has at most");
}
END_TEST

static const struct {
    const char *text;
    int line;
    const char *cause;
} mistakes[] = {
    {"# one\r\n\r\nthread = 2\r\nshard = x\r\n", 3, "unknown key 'thread'"},
    {"shard = 0\nthreads = many\n", 2, "threads: 'many' is not a whole number"},
    {"device = cuda:x\n", 1, "'cuda:x' is not cpu, or cuda:K"},
    {"data-dir = $HOME/paramd\n", 1, "without quotes, ~ or $"},
    {"save-every = 15 minutes\n", 1, "such as 90, 15m or 1h30m"},
    {"save-every = never\nkeep = 0\n", 2, "keep: '0'"},
    {"save-every = 1h\n", 0, "save-every needs a data-dir"},
    {"after-save = sync ; echo saved\n", 1, "a ; after a space begins a comment"},
    {"after-save = \"echo saved\"\n", 1, "without quotes around the whole"},
    {"standbys = 1\n", 0, "standbys is for a managed cluster, so it needs etcd"},
    {"threads = 0\n", 1, "from 1 to"},
    {"threads =\n", 1, "'' is not a whole number"},
    {"keepalive = -1\n", 1, "keepalive: '-1'"},
    {"memory-limit = 1,5G\n", 1, "'1,5G' is not a size"},
    {"instruction-set = mmx\n", 1, "'mmx' is not one of the choices"},
    {"listen = 7470\n", 1, "'7470' is not HOST:PORT"},
    {"cluster = a.invalid:1, a.invalid:1\n", 1, "listed twice"},
    {"cluster = a.invalid:1,\n  b.invalid:1\n", 2, "unknown key 'b.invalid'"},
    {"threads = 2\n\nthreads = 3\n", 3, "already set on line 1"},
    {"\nthreads 2\nshard = 0\n", 2, "expected 'key = value'"},
    {"[server]\nthreads = 2\n", 2, "the only section is [paramd]"},
    {"[paramd] threads = 2\n", 1, "a line of its own"},
    {"# old\rthreads = 2\r", 1, "not CR alone"},
    {"cluster = a.invalid:1, b.invalid:1\n", 0, "set shard to one of 0 to 1"},
    {"cluster = a.invalid:1, b.invalid:1\nshard = 2\n", 0, "shards are 0 to 1"},
};

START_TEST(a_mistake_is_refused_with_file_line_and_cause)
{
    fputs(mistakes[_i].text, new_config());
    assert_refused(mistakes[_i].line, mistakes[_i].cause);
}
END_TEST

START_TEST(utf_16_is_refused_with_the_remedy)
{
    static const uint16_t text[] = u"\ufeffthreads = 2\r\n";
    fwrite(text, sizeof *text, COUNT(text) - 1, new_config());
    assert_refused(1, "save the file as UTF-8");
}
END_TEST

START_TEST(a_file_that_cannot_be_read_is_refused)
{
    strcpy(path, "/dev/null/paramd.conf");
    assert_refused(0, "/dev/null/paramd.conf: Not a directory");
}
END_TEST

START_TEST(a_bad_flag_is_refused_by_name)
{
    struct process_output run = process_run((const char *[]){program, "--threads", "2x", NULL});
    ck_assert_int_eq(run.status, 2);
    assert_contains(run.err, "--threads: '2x'");
    process_output_free(&run);
}
END_TEST

/* Copies the example to `path` with its settings switched on, and returns that text. */
static const char *uncomment_example(void)
{
    static char text[1 << 14];
    FILE *example = fopen(SOURCE("conf/paramd.conf"), "re");
    ck_assert_ptr_nonnull(example);
    char *end = text;
    for (char line[256];
         end < text + sizeof text - sizeof line && fgets(line, sizeof line, example);)
        end = stpcpy(end, line + (line[0] == '#' && isalpha(line[1])));
    fclose(example);
    fputs(text, new_config());
    return text;
}

START_TEST(the_example_is_valid_and_has_every_key_that_help_lists)
{
    const char *example = uncomment_example();
    char *data_dir = scratch_make(NULL);
    struct test_credentials made;
    credentials_make(&made, data_dir);
    free_address(address);
    struct process_output checked = process_run((const char *[]){program,
                                                                 "--check-config",
                                                                 "--config",
                                                                 path,
                                                                 "--cluster",
                                                                 address,
                                                                 "--data-dir",
                                                                 data_dir,
                                                                 TLS_FLAGS(&made),
                                                                 TOKEN_FLAGS(&made),
                                                                 "--tls-client-ca",
                                                                 made.ca,
                                                                 "--shards",
                                                                 "1",
                                                                 "--advertise",
                                                                 address,
                                                                 "--etcd-ca",
                                                                 made.ca,
                                                                 "--etcd-cert",
                                                                 made.client_cert,
                                                                 "--etcd-key",
                                                                 made.client_key,
                                                                 "--etcd-password-file",
                                                                 made.ca,
                                                                 NULL});
    ck_assert_msg(checked.status == 0, "%s", checked.err);
    assert_contains(checked.out, "with mutual TLS, with tokens");
    process_output_free(&checked);
    scratch_remove(data_dir);

    struct process_output help = process_run((const char *[]){program, "--help", NULL});
    ck_assert_int_eq(help.status, 0);
    int keys = 0;
    for (const char *at = help.out; (at = strstr(at, "\n  --")); at++) {
        char name[32];
        char setting[40];
        ck_assert_int_eq(sscanf(at, " --%31s", name), 1);
        if (strstr(name, "config") || strcmp(name, "version") == 0)
            continue;
        snprintf(setting, sizeof setting, "\n%s = ", name);
        assert_contains(example, setting);
        keys++;
    }
    ck_assert_int_ge(keys, 8);
    process_output_free(&help);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, flags_win_over_the_file_and_both_reach_the_shard);
    tcase_add_loop_test(tests, a_file_reads_the_same_however_it_was_typed_or_saved, 0,
                        COUNT(spellings));
    tcase_add_test(tests, long_cluster_lines_are_read_whole);
    tcase_add_test(tests, what_is_too_long_is_refused_and_never_cut_short);
    tcase_add_loop_test(tests, a_mistake_is_refused_with_file_line_and_cause, 0, COUNT(mistakes));
    tcase_add_test(tests, utf_16_is_refused_with_the_remedy);
    tcase_add_test(tests, a_file_that_cannot_be_read_is_refused);
    tcase_add_test(tests, a_bad_flag_is_refused_by_name);
    tcase_add_test(tests, the_example_is_valid_and_has_every_key_that_help_lists);
}
