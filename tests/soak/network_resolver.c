#include "tests/soak/network_resolver.h"

#include <arpa/inet.h>
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

#include "tests/support/process.h"

/* From RFC 1035. */
enum { DNS_PORT = 53, HEADER_BYTES = 12, MESSAGE_BYTES = 512, TYPE_A = 1, NO_SUCH_NAME = 3 };

static int listener;
static pthread_t thread;
static _Atomic in_addr_t published; /* 0 while it is withdrawn */
static _Atomic bool silent;
static _Atomic unsigned misses;

static bool cover(const char *path, const char *text)
{
    char own[] = P_tmpdir "/resolver-XXXXXX";
    int file = mkstemp(own);
    if (file < 0)
        return false;
    bool covered = dprintf(file, "%s", text) >= 0 && mount(own, path, NULL, MS_BIND, NULL) == 0;
    close(file);
    unlink(own);
    return covered;
}

bool resolver_isolate(void)
{
    return unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 &&
           cover("/etc/resolv.conf", "nameserver 127.0.0.1\n") &&
           cover("/etc/nsswitch.conf", "hosts: dns\n");
}

/* Turns a query into its answer, and gives the length. */
static size_t answer(uint8_t *message, in_addr_t address)
{
    static const uint8_t record[] = {0xc0, HEADER_BYTES, 0, TYPE_A, 0, 1, 0, 0, 0, 0, 0, 4};
    uint8_t *question_end = (uint8_t *)strchr((char *)message + HEADER_BYTES, '\0') + 5;
    bool has_record = address && question_end[-3] == TYPE_A;
    const uint8_t header[] = {
        0x85, address ? 0x80 : 0x80 | NO_SUCH_NAME, 0, 1, 0, has_record, 0, 0, 0, 0};
    memcpy(message + 2, header, sizeof header);
    memcpy(mempcpy(question_end, record, sizeof record), &address, sizeof address);
    return (size_t)(question_end - message) + (has_record ? sizeof record + sizeof address : 0);
}

static void *serve(void *unused)
{
    static bool ignored[1 << 16]; /* by port, which a lookup keeps for its retries */
    for (;;) {
        uint8_t message[2 * MESSAGE_BYTES] = {0};
        struct sockaddr_in asker = {0};
        socklen_t size = sizeof asker;
        if (recvfrom(listener, message, MESSAGE_BYTES, 0, (struct sockaddr *)&asker, &size) <= 0)
            return unused;
        in_addr_t address = published;
        ignored[asker.sin_port] |= !address && silent;
        misses += !address;
        if (!ignored[asker.sin_port])
            sendto(listener, message, answer(message, address), MSG_NOSIGNAL,
                   (struct sockaddr *)&asker, size);
    }
}

void resolver_start(void)
{
    struct sockaddr_in address = {AF_INET, htons(DNS_PORT), {htonl(INADDR_LOOPBACK)}};
    listener = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof address) != 0 ||
        (errno = pthread_create(&thread, NULL, serve, NULL)))
        die("cannot start the resolver: %s", strerror(errno));
}

void resolver_stop(void)
{
    shutdown(listener, SHUT_RD);
    pthread_join(thread, NULL);
    close(listener);
}

void resolver_publish(const char *address)
{
    published = inet_addr(address);
}

void resolver_withdraw(bool silently)
{
    silent = silently;
    misses = 0;
    published = 0;
}

unsigned resolver_misses(void)
{
    return misses;
}
