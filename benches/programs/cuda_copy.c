#include <cuda_runtime_api.h>

int step(void) { return cudaMemcpyAsync(0, 0, 0, cudaMemcpyDefault, 0); }
