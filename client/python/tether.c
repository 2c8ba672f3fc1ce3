/*
 * tether PARENT PROGRAM [ARG]...: becomes PROGRAM, which the kernel kills when the thread that
 * started it ends. Python cannot ask for that safely between fork and exec.
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    if (argc < 3) {
        fputs("Usage: tether PARENT PROGRAM [ARG]...\n", stderr);
        return EXIT_FAILURE;
    }
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0) {
        if (getppid() != strtol(argv[1], NULL, 10))
            return EXIT_FAILURE; /* it died before the kernel was asked */
        execv(argv[2], argv + 2);
    }
    perror(argv[2]);
    return EXIT_FAILURE;
}
