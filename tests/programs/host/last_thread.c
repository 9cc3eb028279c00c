// `main` ends with pthread_exit, so the process lasts as long as its threads do.

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lockless_runtime.h"

static void nothing(void) {}

static void leave(void) { pthread_exit(NULL); }

static void linger(void) { usleep(900 * 1000); }

static void say_goodbye(void) {
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    puts(sigismember(&blocked, SIGTERM) ? "signals are blocked" : "exit handlers ran");
}

static void *call_much_later(void *) {
    sleep(3);
    cudaStreamSynchronize(linger);
    return NULL;
}

int main(int, char **arguments) {
    atexit(say_goodbye);
    pthread_t thread;
    if (!strcmp(arguments[1], "worker"))
        pthread_create(&thread, NULL, call_much_later, NULL);
    cudaStreamSynchronize(strcmp(arguments[1], "inside") ? nothing : leave);
    leave();
}
