// Does what its argument names from a signal handler, in the middle of GPU calls.

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lockless_runtime.h"

enum { INTERRUPTIONS = 300, MICROSECONDS_APART = 300, OWN_STATUS = 3 };

static volatile sig_atomic_t interruptions;
static sigjmp_buf back;

static void work(void) {
    void *block;
    if (cudaMalloc(&block, 4096) || cudaFree(block))
        abort();
}

static void count_and_rearm(void) {
    if (++interruptions < INTERRUPTIONS)
        ualarm(MICROSECONDS_APART, 0);
}

static void by_forking(int) {
    pid_t child = fork();
    if (child == 0)
        _exit(0);
    waitpid(child, NULL, 0);
    count_and_rearm();
}

static void by_jumping(int) { siglongjmp(back, 1); }

static void by_exiting(int) { exit(OWN_STATUS); }

static void keep_working(void (*handler)(int)) {
    signal(SIGALRM, handler);
    sigsetjmp(back, 1);
    count_and_rearm();
    while (interruptions < INTERRUPTIONS)
        work();
}

// An allocator that is interrupted, and that waits for ever if this thread comes back to it.
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t);
static __thread volatile int is_in_malloc;

static void take_heap(void) {
    while (is_in_malloc)
        pause();
}

void *malloc(size_t size) { return take_heap(), __libc_malloc(size); }

void *calloc(size_t count, size_t size) { return take_heap(), __libc_calloc(count, size); }

static void ring(void) { raise(SIGALRM); }

static void linger(void) { usleep(900 * 1000); }

static void time_a_call_out(int flags) {
    static char stack[1 << 16];
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = by_jumping, .sa_flags = flags}, NULL);
    if (!sigsetjmp(back, 1))
        cudaStreamSynchronize(ring);
}

int main(int, char **arguments) {
    const char *what = arguments[1];
    work();
    if (!strcmp(what, "fork"))
        keep_working(by_forking);
    if (!strcmp(what, "longjmp"))
        keep_working(by_jumping);
    if (!strcmp(what, "exit"))
        keep_working(by_exiting);
    if (!strcmp(what, "exit in malloc")) {
        signal(SIGALRM, by_exiting);
        is_in_malloc = 1;
        ring();
    }
    if (!strcmp(what, "fork in malloc")) {
        signal(SIGALRM, by_forking);
        is_in_malloc = 1, interruptions = INTERRUPTIONS;
        ring();
        is_in_malloc = 0;
    }
    while (!strcmp(what, "work for ever"))
        work();
    if (!strncmp(what, "time out", 8)) {
        time_a_call_out(strstr(what, "own stack") ? SA_ONSTACK : 0);
        strstr(what, "then hang") ? (void)cudaStreamSynchronize(linger) : linger();
    }
    work();

    int cancellation;
    sigset_t blocked;
    pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, &cancellation);
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    puts(cancellation == PTHREAD_CANCEL_ENABLE && sigisemptyset(&blocked) ? "as it was" : "changed");
}
