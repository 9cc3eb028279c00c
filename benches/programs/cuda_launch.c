#include <cuda_runtime_api.h>

int step(void) { return cudaLaunchKernel(step, (dim3){1, 1, 1}, (dim3){1, 1, 1}, 0, 0, 0); }
