// A CUDA runtime that does next to nothing, so that what a call costs is what we add.
#include <stddef.h>

static size_t next_block;

const char *cudaGetErrorName(void) { return ""; }
int cudaRuntimeGetVersion(int *version) { return *version = 13000, 0; }
int cudaMalloc(size_t *block) { return *block = ++next_block, 0; }
int cudaMallocAsync(size_t *block) { return *block = ++next_block, 0; }
int cudaFree(void) { return 0; }
int cudaFreeAsync(void) { return 0; }
int cudaStreamSynchronize(void) { return 0; }
int cudaMemcpyAsync(void) { return 0; }
int cudaLaunchKernel(void) { return 0; }
int cudaThreadExchangeStreamCaptureMode(void) { return 0; }
int cudaSetDevice(void) { return 0; }
int cudaGetDevice(int *device) { return *device = 0; }
int cudaStreamGetDevice(void *stream, int *device) { return *device = 0; }
int cudaStreamIsCapturing(void *stream, int *status) { return *status = 0; }
