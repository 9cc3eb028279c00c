#include <hip/hip_runtime_api.h>

int step(void) {
    void *block;
    return hipMalloc(&block, 256) || hipFree(block);
}
