// Keeps a vendor's function in a variable of the same name, as cuew, hipew and Orochi do.
// As a program, it shares the library's variable.

#include <dlfcn.h>
#include <stdio.h>

#include "toy.h"

int load(const char *path);

#ifdef LIBRARY
static int unloaded(int *out) { return *out = 50, 0; }

get_version *cuDriverGetVersion = unloaded;

int load(const char *path) {
    cuDriverGetVersion = dlsym(dlopen(path, RTLD_NOW), "cudaRuntimeGetVersion");
    return number_from(cuDriverGetVersion);
}
#else
extern get_version *cuDriverGetVersion;

int main(int argc, char **argv) {
    printf("%d\n", number_from(cuDriverGetVersion));
    printf("%d\n", load(argv[argc - 1]));
    printf("%d\n", number_from(cuDriverGetVersion));
    printf("%d\n", dlsym(RTLD_DEFAULT, "cuDriverGetVersion") == &cuDriverGetVersion);
}
#endif
