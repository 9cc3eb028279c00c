// Waits, in the way that its argument names, behind work that ends when its input does.
//
//   copy          an asynchronous copy to pageable memory
//   blocking-copy the plain one
//   launches      launches until the queue is full
//   poll          asks about the stream again and again
//   poll-beside-work  the same, while another stream is given work, for a second
//   poll-once     asks once, and then sleeps for a second
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "either.h"

static _Atomic uint32_t released;

static void *release_later(void *after_input) {
    after_input ? (void)getchar() : (void)sleep(1);
    released = 1;
    return NULL;
}

int main(int, char **argv) {
#define IS(name) (strcmp(argv[1], name) == 0)
    void *block, *other;
    uint32_t value;
    int device;
    CHECK(Malloc(&block, 4096));
    CHECK(Malloc(&other, 4096));
    Stream aside = stream_on(0);
    CHECK(MemsetAsync(other, 0, 4, aside));
    hold(NULL, &released, block);
    pthread_t thread;
    pthread_create(&thread, NULL, release_later, strstr(argv[1], "poll-") ? NULL : "after input");

    if IS("copy") CHECK(MemcpyAsync(&value, block, sizeof value, GPU(MemcpyDeviceToHost), NULL));
    if IS("blocking-copy") CHECK(Memcpy(&value, block, sizeof value, GPU(MemcpyDeviceToHost)));
#ifndef __HIP_PLATFORM_AMD__
    dim3 one = {1, 1, 1};
    while (IS("launches") && !released) CHECK(LaunchKernel(main, one, one, NULL, 0, NULL));
#endif
    if IS("poll-once") EXPECT(GPU(StreamQuery)(NULL) == GPU(ErrorNotReady));
    while ((IS("poll") || IS("poll-beside-work")) && GPU(StreamQuery)(NULL) == GPU(ErrorNotReady)) {
        CHECK(GetDevice(&device));
        if IS("poll-beside-work") CHECK(MemsetAsync(other, 0, 4, aside));
        usleep(1000);
    }
    pthread_join(thread, NULL);
    CHECK(DeviceSynchronize());
}
