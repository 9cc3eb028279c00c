// Preloaded after gpushim, so that it starts first. Prints a line for each fork and each SIGCHLD.

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static void forking(void) { dprintf(STDOUT_FILENO, "fork\n"); }
static void signalled(int number) { (void)number, dprintf(STDOUT_FILENO, "SIGCHLD\n"); }

__attribute__((constructor)) static void start(void) {
    pthread_atfork(forking, NULL, NULL);
    signal(SIGCHLD, signalled);
}
