// Preloaded with wheels/preempt.cc, turns that on in forked children, where the trials run.

#include <pthread.h>
#include <stddef.h>

void start_preempting(void);

__attribute__((constructor)) static void start(void) {
    pthread_atfork(NULL, NULL, start_preempting);
}
