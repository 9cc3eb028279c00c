// First launches that a check beforehand could disturb. Needs HIP 7 and two GPUs.
#include "check.h"
#include "fat_binary.h"

static hipError_t launch_by_function(hipFunction_t function, uint32_t *values) {
    uint32_t *no_bus = NULL;
    void *arguments[] = {&values, &no_bus};
    dim3 one = {1, 1, 1};
    return hipLaunchKernel(function, one, one, arguments, 0, NULL);
}

int main(void) {
    uint32_t *value;
    hipStream_t stream;
    hipGraph_t graph;
    size_t nodes;
    CHECK(hipHostMalloc((void **)&value, sizeof *value, 0));
    *value = 0;

    CHECK(hipStreamCreate(&stream));
    CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    CHECK(launch_increment(stream, value, 1, NULL));
    CHECK(hipStreamEndCapture(stream, &graph));
    CHECK(hipGraphGetNodes(graph, NULL, &nodes));
    EXPECT(nodes == 1);

    for (int device = 0; device < 2; device++) {
        hipFunction_t function;
        hipError_t pending = device ? hipSetDevice(99) : hipSuccess;
        CHECK(hipSetDevice(device));
        CHECK(launch_increment(hipStreamPerThread, value, 1, NULL));
        CHECK(hipDeviceSynchronize());
        CHECK(hipGetFuncBySymbol(&function, &increment_handle));
        CHECK(launch_by_function(function, value));
        CHECK(hipDeviceSynchronize());
        EXPECT(hipGetLastError() == pending);
    }
    EXPECT(*value == 4);
    EXPECT(launch_by_function(NULL, value) == hipErrorInvalidDeviceFunction);
}
