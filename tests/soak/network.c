#include "tests/soak/network.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/process.h"

static int switch_namespace = -1;
static int host_namespaces[NETWORK_HOSTS];

/* Runs lines of iproute2 in this thread's namespace. */
__attribute__((format(printf, 1, 2))) static bool ip(const char *format, ...)
{
    char lines[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(lines, sizeof lines, format, arguments);
    va_end(arguments);
    const char *argv[] = {"/bin/sh", "-c", "echo \"$0\" | PATH=$PATH:/usr/sbin:/sbin ip -batch -",
                          lines, NULL};
    return process_wait(process_start(argv, -1, -1)) == 0;
}

static bool write_own(const char *path, const char *text)
{
    int file = open(path, O_WRONLY | O_CLOEXEC);
    if (file < 0)
        return false;
    bool written = write(file, text, strlen(text)) == (ssize_t)strlen(text);
    close(file);
    return written;
}

/* Where the system allows it, any user can be root in a user namespace. */
static bool unshare_as_user(void)
{
    char user[32];
    char group[32];
    snprintf(user, sizeof user, "0 %u 1", geteuid());
    snprintf(group, sizeof group, "0 %u 1", getegid());
    return unshare(CLONE_NEWUSER | CLONE_NEWNET) == 0 && write_own("/proc/self/uid_map", user) &&
           write_own("/proc/self/setgroups", "deny") && write_own("/proc/self/gid_map", group);
}

bool network_isolate(void)
{
    return (unshare(CLONE_NEWNET) == 0 || unshare_as_user()) &&
           ip("link add name switch type bridge\n"
              "link add name port type veth peer name wire");
}

static int open_current(void)
{
    int current = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
    if (current < 0)
        die("cannot open the network namespace: %s", strerror(errno));
    return current;
}

static int enter_new(void)
{
    if (unshare(CLONE_NEWNET) != 0)
        die("cannot make a network namespace: %s", strerror(errno));
    return open_current();
}

static void enter(int namespace)
{
    if (setns(namespace, CLONE_NEWNET) != 0)
        die("cannot enter a network namespace: %s", strerror(errno));
}

void network_build(void)
{
    switch_namespace = enter_new();
    if (!ip("link add name switch up type bridge"))
        die("cannot make the switch");
    for (unsigned host = 0; host < NETWORK_HOSTS; host++) {
        host_namespaces[host] = enter_new();
        if (!ip("link set dev lo up\n"
                "link add name wire up type veth peer name port%u netns /proc/%d/fd/%d\n"
                "address add " NETWORK_PREFIX "%u/24 dev wire",
                host, getpid(), switch_namespace, host + 1))
            die("cannot make host %u", host);
        network_plug(host, true);
    }
}

void network_enter(unsigned host)
{
    enter(host_namespaces[host]);
}

void network_plug(unsigned host, bool plugged)
{
    int before = open_current();
    enter(switch_namespace);
    if (!ip("link set dev port%u up %s", host, plugged ? "master switch" : "nomaster"))
        die("cannot change host %u's port", host);
    enter(before);
    close(before);
}
