#pragma once

#include <stddef.h>

int cudaMalloc(void **block, size_t size);
int cudaFree(void *block);

// Calls `inside`, which lets a test act in the middle of a vendor's function.
int cudaStreamSynchronize(void (*inside)(void));
