// Loaded GPU code. Only its metadata is read: what it was built for, and its kernels' signatures.
#pragma once

#include "machine.h"

enum { MAX_ARGUMENTS = 16 };

// A dispatch packet's kernel_object is the address of one of these.
typedef struct {
    const Agent *gpu;
    char *name, *symbol;
    size_t argument_count;  // those in the source, without the hidden ones that HIP appends
    struct {
        size_t offset, size;
    } arguments[MAX_ARGUMENTS];  // the first ones: no kernel that is imitated has more
} Kernel;
