// A runtime that takes no lock and allocates nothing, so a signal handler may interrupt it anywhere.

#include <stddef.h>

#include "lockless_runtime.h"

#define SUCCEEDS(name) \
    int name(void) { return 0; }

SUCCEEDS(cudaDeviceGetAttribute)
SUCCEEDS(cudaDeviceSynchronize)
SUCCEEDS(cudaGetErrorName)
SUCCEEDS(cudaGetLastError)
SUCCEEDS(cudaPeekAtLastError)
SUCCEEDS(cudaPointerGetAttributes)
SUCCEEDS(cudaSetDevice)
SUCCEEDS(cudaStreamGetDevice)
SUCCEEDS(cudaStreamIsCapturing)
SUCCEEDS(cudaThreadExchangeStreamCaptureMode)

int cudaGetDevice(int *device) { return *device = 0; }

int cudaMalloc(void **block, size_t size) {
    *block = (void *)size;
    return 0;
}

int cudaFree(void *block) { return block == NULL; }

int cudaStreamSynchronize(void (*inside)(void)) {
    inside();
    return 0;
}
