// A libamdhip64 that misbehaves as UNSOUND says, for the doctor to survive.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int is(const char *fault) { return !strcmp(getenv("UNSOUND"), fault); }

int hipGetDeviceCount(int *count) {
    if (is("hangs")) pause();
    while (is("chatters")) fputs("\033[2J and never a new line", stdout);
    if (is("exits")) exit(0);
    *count = 1;
    return 0;
}

int hipSetDevice(int gpu) {
    if (is("aborts")) abort();
    return gpu;
}

int hipMallocAsync(void **block, size_t size) {
    static char one_block[8 << 20];
    *block = is("corrupts") ? one_block : malloc(size);
    return 0;
}

int hipMemcpyHtoDAsync(void *to, const void *from, size_t size) { return !memcpy(to, from, size); }
int hipMemcpyDtoHAsync(void *to, const void *from, size_t size) { return !memcpy(to, from, size); }
int hipStreamCreateWithFlags(void) { return 0; }
int hipStreamSynchronize(void) { return 0; }
int hipFreeAsync(void) { return 0; }

__attribute__((destructor)) static void shut_down(void) {
    if (is("aborts-at-exit")) abort();
}
