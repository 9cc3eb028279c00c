// A CTC loss by the real MIOpen, with its arrays on the `host` or hidden on the `device`. It prints
// the size of the workspace, which MIOpen works out from all three.
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "programs/hip/check.h"
#include "sim/miopen/miopen.h"

miopenStatus_t miopenCreate(miopenHandle_t *);
miopenStatus_t miopenCreateTensorDescriptor(miopenTensorDescriptor_t *);
miopenStatus_t miopenSetTensorDescriptor(miopenTensorDescriptor_t, miopenDataType_t, int rank,
                                         const int *lengths, const int *strides);
miopenStatus_t miopenCreateCTCLossDescriptor(miopenCTCLossDescriptor_t *);
miopenStatus_t miopenSetCTCLossDescriptor(miopenCTCLossDescriptor_t, miopenDataType_t, int blank,
                                          _Bool apply_softmax);

static void *on_device(size_t size) {
    void *block;
    CHECK(hipMalloc(&block, size));
    return block;
}

static const int *place(const char *where, const int *values, size_t size) {
    if (strcmp(where, "host") == 0) return values;
    int *array = on_device(4096);
    CHECK(hipMemcpy(array, values, size, hipMemcpyHostToDevice));
    CHECK(hipDeviceSynchronize());
    ((void (*)(const void *))dlsym(RTLD_DEFAULT, "hsa_sim_hide_from_host"))(array);
    return array;
}

int main(int argc, char **argv) {
    EXPECT(argc == 2);
    const int *labels = place(argv[1], (int[]){1, 2, 3, 4, 5, 6}, 6 * sizeof(int));
    const int *label_lengths = place(argv[1], (int[]){2, 1, 3}, 3 * sizeof(int));
    const int *input_lengths = place(argv[1], (int[]){7, 8, 9}, 3 * sizeof(int));

    miopenHandle_t handle;
    miopenTensorDescriptor_t shape;
    miopenCTCLossDescriptor_t loss;
    EXPECT(!miopenCreate(&handle));
    EXPECT(!miopenCreateTensorDescriptor(&shape));
    EXPECT(!miopenSetTensorDescriptor(shape, miopenFloat, 3, (int[]){9, 3, 8}, (int[]){24, 8, 1}));
    EXPECT(!miopenCreateCTCLossDescriptor(&loss));
    EXPECT(!miopenSetCTCLossDescriptor(loss, miopenFloat, 0, 1));

    size_t size;
    EXPECT(!miopenGetCTCLossWorkspaceSize(handle, shape, shape, labels, label_lengths,
                                          input_lengths, 0, loss, &size));
    printf("workspace %zu\n", size);
    EXPECT(!miopenCTCLoss(handle, shape, on_device(1024), labels, label_lengths, input_lengths,
                          on_device(1024), shape, on_device(1024), 0, loss, on_device(size), size));
    CHECK(hipDeviceSynchronize());
    puts("launched");
}
