#include "server/base/problems.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

const struct check_row checks[] = {
    [CHECK_SAVE_FAILED] = {"save_failed", "Mend that cause, and run `paramctl save NAME`."},
    [CHECK_SAVE_OLD] = {"save_old", "Run `paramctl save NAME`, and set save-every on shard 0."},
    [CHECK_DISK_LOW] = {"disk_low",
                        "Free space there, as by deleting old named checkpoints on every "
                        "host. Do not stop the shard before then."},
    [CHECK_AFTER_SAVE_FAILED] = {"after_save_failed",
                                 "Mend the command, whose output is in the shard's log, and run "
                                 "`paramctl save NAME`."},
    [CHECK_RELOAD_FAILED] = {"reload_failed", "Mend the file, and reload the shard again. Until "
                                              "then it may be unable to restart."},
    [CHECK_NOT_FINITE] = {"not_finite",
                          "Have the job's owner lower its rates or gradients. Then restore a "
                          "checkpoint of which `paramctl verify NAME` gives no warning."},
    [CHECK_CERTIFICATE_EXPIRING] = {"certificate_expiring",
                                    "Replace the files of tls-cert and tls-key, and reload the "
                                    "shard."},
    [CHECK_REMOTE_FAILED] = {"remote_failed",
                             "Mend that cause, and uploads go on by themselves. Delete or rename a "
                             "checkpoint that cannot be uploaded."},
    [CHECK_REMOTE_BEHIND] = {"remote_behind",
                             "See that every shard is up and has checkpoint-remote. If the link is "
                             "too slow, save less often, or set save-incremental."},
    [CHECK_NO_STANDBY] = {"no_standby",
                          "Start another node with the same settings, or mend that cause. "
                          "`paramctl nodes` shows how far a new standby has got."},
    [CHECK_ETCD_DOWN] = {"etcd_down", "Bring etcd back, since no failover can happen without it. "
                                      "If it was wiped or restored, run `paramctl rebuild`."},
    [CHECK_DATA_DIR_NOT_SHARED] = {"data_dir_not_shared",
                                   "Put every node's data-dir on the same shared storage, or set "
                                   "checkpoint-remote. Then run `paramctl save NAME`."},
    [CHECK_SAVE_UNUSED] =
        {"save_unused",
         "That node's log names the directory. To keep what the shard serves, delete it. To go "
         "back to that save, kill the nodes that have the shard, and run `paramctl recover`."},
    [CHECK_NODE_MISCONFIGURED] = {"node_misconfigured",
                                  "Give every node the same settings and tokens, and an advertise "
                                  "of its own. Then restart the one that was wrong."},
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct error standing[CHECK_COUNT];

void problem_set(enum check check, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    pthread_mutex_lock(&mutex);
    vsnprintf(standing[check].message, sizeof standing->message, format, arguments);
    pthread_mutex_unlock(&mutex);
    va_end(arguments);
}

void problem_clear(enum check check)
{
    problem_set(check, "%s", "");
}

bool problem_get(enum check check, struct error *out)
{
    pthread_mutex_lock(&mutex);
    *out = standing[check];
    pthread_mutex_unlock(&mutex);
    return out->message[0];
}
