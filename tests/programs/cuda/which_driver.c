// Prints the driver's file and its version, and what cuInit says. It opens the driver by each name
// that it is given, or else links it.
#include <dlfcn.h>
#include <stdio.h>

int main(int count, char **names) {
    void *library = RTLD_DEFAULT;
    for (int index = 1; index < count; index++)
        library = dlopen(names[index], RTLD_NOW);
    Dl_info file;
    dladdr(dlsym(library, "cuGetErrorName"), &file);
    int version = 0;
    ((int (*)(int *))dlsym(library, "cuDriverGetVersion"))(&version);
    printf("%s\n%d\n%d\n", file.dli_fname, version, ((int (*)(int))dlsym(library, "cuInit"))(0));
}
