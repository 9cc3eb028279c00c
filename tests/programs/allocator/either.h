// CUDA's runtime API and HIP's under one set of names.
#pragma once

#include <err.h>
#include <stdatomic.h>
#include <stdint.h>
#include <unistd.h>

#ifdef __HIP_PLATFORM_AMD__
#include "programs/hip/fat_binary.h"
#define GPU(name) hip##name
#define ENUM
#else
#include <cuda_runtime_api.h>
#define GPU(name) cuda##name
#define ENUM enum
#endif

#define EXPECT(condition)                                                                          \
    do {                                                                                           \
        if (!(condition)) errx(1, "line %d: expected %s", __LINE__, #condition);                   \
    } while (0)

#define CHECK(call)                                                                                \
    do {                                                                                           \
        GPU(Error_t) error_ = GPU(call);                                                           \
        if (error_) errx(1, "line %d: %s: %s", __LINE__, #call, GPU(GetErrorName)(error_));        \
    } while (0)

#define MIB ((size_t)1 << 20)

typedef GPU(Stream_t) Stream;
typedef GPU(MemPool_t) Pool;

#ifdef __HIP_PLATFORM_AMD__
// Keeps `stream` busy until the host raises `flag`, and then uses `block`.
static inline void hold(Stream stream, _Atomic uint32_t *flag, void *block) {
    // HIP 7 launches only on a stream of the current device.
    int before, is_own = (uintptr_t)stream > (uintptr_t)hipStreamPerThread;
    CHECK(GetDevice(&before));
    if (is_own) CHECK(SetDevice(hipGetStreamDeviceId(stream)));
    EXPECT(launch_wait_then_write(stream, flag, block, 1) == hipSuccess);
    CHECK(SetDevice(before));
}
#else
static inline void wait_for(void *flag) {
    while (!*(_Atomic uint32_t *)flag) usleep(1000);
}

static inline void hold(Stream stream, _Atomic uint32_t *flag, void *block) {
    CHECK(LaunchHostFunc(stream, wait_for, flag));
    CHECK(MemsetAsync(block, 1, 1, stream));
}
#endif

static inline Stream stream_on(int device) {
    int before;
    Stream stream;
    CHECK(GetDevice(&before));
    CHECK(SetDevice(device));
    CHECK(StreamCreateWithFlags(&stream, GPU(StreamNonBlocking)));
    CHECK(SetDevice(before));
    return stream;
}

static inline size_t free_on(int device) {
    size_t free, total;
    CHECK(SetDevice(device));
    CHECK(MemGetInfo(&free, &total));
    CHECK(SetDevice(0));
    return free;
}

static inline void *raise_later(void *flag) {
    usleep(100000);
    *(_Atomic uint32_t *)flag = 1;
    return NULL;
}
