// Threads at HIP's pool. `first`: some wait for an event during the first allocation.
// `crowd`: all ask for more than half of the GPU at once.
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "either.h"

enum { THREADS = 3, ROUNDS = 5 };

static _Atomic int done, granted;
static pthread_barrier_t together;

static void *wait_for_events(void *stream) {
    hipEvent_t event;
    CHECK(EventCreate(&event));
    pthread_barrier_wait(&together);
    while (!done) {
        CHECK(EventRecord(event, stream));
        CHECK(EventSynchronize(event));
    }
    return NULL;
}

static void *ask_for_most(void *stream) {
    for (int round = 0; round < ROUNDS; round++) {
        void *block = NULL;
        pthread_barrier_wait(&together);
        hipError_t status = hipMallocAsync(&block, (2100 + round * 400) * MIB, stream);
        EXPECT(status == hipSuccess || status == hipErrorOutOfMemory);
        granted += !status;
        pthread_barrier_wait(&together);
        if (!status) CHECK(FreeAsync(block, stream));
        CHECK(StreamSynchronize(stream));
    }
    return NULL;
}

int main(int count, char **words) {
    EXPECT(count == 2);
    int is_first = !strcmp(words[1], "first");
    pthread_t threads[THREADS];
    Stream own = stream_on(0);
    pthread_barrier_init(&together, NULL, THREADS + is_first);
    for (int i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, is_first ? wait_for_events : ask_for_most, stream_on(0));
    if (is_first) {
        void *block;
        pthread_barrier_wait(&together);
        alarm(3);  // a deadlock ends in SIGALRM
        CHECK(MallocAsync(&block, MIB, own));
        alarm(0);
        done = 1;
    }
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    if (!is_first) printf("%d of %d rounds had a winner\n", granted, ROUNDS), fflush(stdout);
}
