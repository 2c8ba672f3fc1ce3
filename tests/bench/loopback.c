#include "tests/bench/loopback.h"

#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/support/process.h"

static bool write_setting(const char *path, const char *text)
{
    int file = open(path, O_WRONLY | O_CLOEXEC);
    if (file < 0)
        return false;
    bool ok = write(file, text, strlen(text)) >= 0;
    close(file);
    return ok;
}

static bool raise_loopback(void)
{
    int handle = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (handle < 0)
        return false;
    struct ifreq request = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    bool ok = ioctl(handle, SIOCSIFFLAGS, &request) == 0;
    close(handle);
    return ok;
}

static bool enter_namespace(void)
{
    char users[32], groups[32];
    snprintf(users, sizeof users, "%u %u 1", geteuid(), geteuid());
    snprintf(groups, sizeof groups, "%u %u 1", getegid(), getegid());
    return unshare(CLONE_NEWUSER | CLONE_NEWNET) == 0 &&
           write_setting("/proc/self/setgroups", "deny") &&
           write_setting("/proc/self/uid_map", users) &&
           write_setting("/proc/self/gid_map", groups) && raise_loopback();
}

/* A child tries first, since there is no way back from a namespace that cannot be set up. */
bool loopback_isolate(void)
{
    pid_t child = fork();
    if (child == 0)
        _exit(enter_namespace() ? EXIT_SUCCESS : EXIT_FAILURE);
    if (child < 0 || process_wait(child) != EXIT_SUCCESS)
        return false;
    if (!enter_namespace())
        die("cannot make a network namespace");
    return true;
}

double loopback_bytes(void)
{
    FILE *devices = fopen("/proc/self/net/dev", "re");
    char bytes[32] = "";
    for (char line[512]; devices && !bytes[0] && fgets(line, sizeof line, devices);)
        sscanf(line, " lo: %31s", bytes);
    if (!bytes[0])
        die("cannot read the traffic on loopback");
    fclose(devices);
    return strtod(bytes, NULL);
}
