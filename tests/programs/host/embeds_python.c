// Loads the libpython that it is given, and does what its second argument names.

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "lockless_runtime.h"

static void *python;

#define CALL(type, name, ...) ((type (*)())dlsym(python, #name))(__VA_ARGS__)

static void nothing(void) {}

static void linger(void) { usleep(900 * 1000); }

// gpushim asks Python where pip's copy might be.
static void look_for_cublas(void) { dlopen("libcublas.so.99", RTLD_NOW); }

int main(int, char **arguments) {
    python = dlopen(arguments[1], RTLD_NOW | RTLD_LOCAL);
    CALL(void, Py_InitializeEx, 0);
    cudaStreamSynchronize(nothing);
    if (!strcmp(arguments[2], "raise")) {
        void *kind = *(void **)dlsym(python, "PyExc_KeyError");
        CALL(void, PyErr_SetString, kind, "the program's");
        look_for_cublas();
        puts(CALL(void *, PyErr_Occurred) == kind ? "still pending" : "lost");
        return 0;
    }
    look_for_cublas();
    CALL(void, Py_Finalize);
    dlclose(python);
    puts(dlopen(arguments[1], RTLD_NOW | RTLD_NOLOAD) ? "still loaded" : "unloaded");
    strcmp(arguments[2], "hang") ? look_for_cublas() : (void)cudaStreamSynchronize(linger);
}
