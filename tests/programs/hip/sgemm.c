// Multiplies two matrices with rocBLAS on each GPU, and prints a line for each.
#include <stdio.h>

#include "check.h"

enum { SIDE = 64, NO_TRANSPOSE = 111 };

int rocblas_create_handle(void **handle);
int rocblas_sgemm(void *handle, int transpose_a, int transpose_b, int m, int n, int k,
                  const float *alpha, const float *a, int lda, const float *b, int ldb,
                  const float *beta, float *c, int ldc);

// Built as a plugin, it has the same entry point as every_gpu.c.
int every_gpu(void) {
    int count;
    CHECK(hipGetDeviceCount(&count));
    for (int index = 0; index < count; index++) {
        hipDeviceProp_t properties;
        CHECK(hipGetDeviceProperties(&properties, index));
        CHECK(hipSetDevice(index));
        void *handle;
        float *matrices, one = 1, zero = 0;
        CHECK(hipMalloc((void **)&matrices, 2 * SIDE * SIDE * sizeof *matrices));
        EXPECT(rocblas_create_handle(&handle) == 0);
        EXPECT(rocblas_sgemm(handle, NO_TRANSPOSE, NO_TRANSPOSE, SIDE, SIDE, SIDE, &one, matrices,
                             SIDE, matrices, SIDE, &zero, matrices + SIDE * SIDE, SIDE) == 0);
        CHECK(hipDeviceSynchronize());
        printf("GPU %d %s: ok\n", index, properties.gcnArchName);
        fflush(stdout);  // the next GPU may abort the process
    }
    return 0;
}

int main(void) { return every_gpu(); }
