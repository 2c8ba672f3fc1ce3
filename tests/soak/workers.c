#include "tests/soak/workers.h"

#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "common/clock.h"

enum { HURRIED_WORKERS = 4, MEAN_PAUSE_US = 200000, ROUNDS_FOR_A_DENSE_PUSH = 20 };
static const double HURRIED_SECONDS = 0.5;
static const double KEEPALIVE_SECONDS = 2;

static bool push_until_stopped(struct workers *workers, struct ledger_worker *worker, bool hurried,
                               unsigned seed, struct paramd_error *error)
{
    while (!workers->stopping) {
        usleep((useconds_t)rand_r(&seed) % (2 * MEAN_PAUSE_US));
        enum paramd_code code = ledger_push(worker, rand_r(&seed) % ROUNDS_FOR_A_DENSE_PUSH == 0,
                                            hurried ? HURRIED_SECONDS : PATIENT_SECONDS, error);
        if (code && !(hurried && code == PARAMD_TIMEOUT))
            return false;
        malloc_trim(0); /* so that spare pages do not look like a leak */
    }
    return !ledger_push(worker, true, PATIENT_SECONDS, error);
}

static int work(struct workers *workers, const struct test_cluster *cluster, struct ledger *ledger,
                unsigned index, unsigned seed)
{
    paramd_client *client = cluster_connect(
        cluster, &(struct paramd_connect_options){PATIENT_SECONDS, .keepalive = KEEPALIVE_SECONDS});
    struct ledger_worker *worker = ledger_join(ledger, client, index, seed);
    workers->joined++;
    struct paramd_error error;
    if (!push_until_stopped(workers, worker, index < HURRIED_WORKERS,
                            ~(seed * WORKER_COUNT + index), &error)) {
        fprintf(stderr, "worker %u: %s\n", index, error.message);
        workers->lost_state += error.code == PARAMD_STATE_LOST;
        workers->failed++;
    }
    ledger_leave(worker);
    paramd_close(client);
    return EXIT_SUCCESS;
}

struct workers *workers_fork(const struct test_cluster *cluster, struct ledger *ledger,
                             unsigned seed)
{
    struct workers *workers =
        mmap(NULL, sizeof *workers, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (workers == MAP_FAILED)
        die("no memory for the workers");
    pid_t parent = getpid();
    fflush(NULL);
    for (unsigned index = 0; index < WORKER_COUNT; index++) {
        pid_t pid = fork();
        if (pid < 0)
            die("cannot fork a worker");
        if (!pid) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            exit(getppid() == parent ? work(workers, cluster, ledger, index, seed) : EXIT_FAILURE);
        }
        workers->pid[index] = pid;
    }
    return workers;
}

void workers_await(const struct workers *workers)
{
    for (double deadline = clock_now() + PATIENT_SECONDS; workers->joined < WORKER_COUNT;
         usleep(MEAN_PAUSE_US))
        if (clock_now() > deadline)
            die("only %u workers have joined", workers->joined);
}

void workers_stop(struct workers *workers)
{
    workers->stopping = true;
    for (unsigned index = 0; index < WORKER_COUNT; index++) {
        int status = process_wait(workers->pid[index]);
        if (status != 0) {
            fprintf(stderr, "worker %u exited with %d\n", index, status);
            workers->failed++;
        }
    }
}
