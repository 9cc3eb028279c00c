// HIP's API, and two ways for a test program to stop with a reason.
#pragma once

#include <err.h>
#include <hip/hip_runtime_api.h>

// The headers are HIP 6's, which gave the properties a new layout and a new name.
#if RUNTIME_MAJOR == 5
#include <hip/hip_deprecated.h>
#undef hipDeviceProp_t
#undef hipGetDeviceProperties
#define hipDeviceProp_t hipDeviceProp_tR0000
hipError_t hipGetDeviceProperties(hipDeviceProp_t *properties, int device);
#endif

#define CHECK(call)                                                                 \
    do {                                                                            \
        hipError_t error_ = (call);                                                 \
        if (error_ != hipSuccess)                                                   \
            errx(1, "line %d: %s: %s", __LINE__, #call, hipGetErrorName(error_));   \
    } while (0)

#define EXPECT(condition)                                                           \
    do {                                                                            \
        if (!(condition)) errx(1, "line %d: expected %s", __LINE__, #condition);    \
    } while (0)
