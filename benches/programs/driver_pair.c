// An allocation and its free in the CUDA driver. With an argument they are stream-ordered.
#include <cuda.h>

static CUstream stream;

int step(void) {
    CUdeviceptr block;
    if (stream) return cuMemAllocAsync(&block, 256, stream) || cuMemFreeAsync(block, stream);
    return cuMemAlloc(&block, 256) || cuMemFree(block);
}

int set_up(char **arguments) {
    CUcontext context;
    return cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) ||
           (arguments[0] && cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
}
