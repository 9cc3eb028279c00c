// Calls each function through a weak reference, and prints its status or that it is absent.
// With BLINDLY it does not look first, as a program with an ordinary reference would not.

#include <stdio.h>

__attribute__((weak)) int cudaGetDeviceCount(int *), hipGetDeviceCount(int *), cuInit(unsigned);

#ifdef BLINDLY
#define TRY(name, argument) printf(#name " %d\n", name(argument))
#else
#define TRY(name, argument) name ? printf(#name " %d\n", name(argument)) : puts(#name " absent")
#endif

int main(void) {
    int count;
    TRY(cudaGetDeviceCount, &count);
    TRY(hipGetDeviceCount, &count);
    TRY(cuInit, 0);
}
