// Pieces of libraries that use a runtime which they do not link.

#include <assert.h>
#include <dlfcn.h>

extern int is_set_up;

#if defined(CLOSES_IN_CONSTRUCTOR)
int is_set_up;

__attribute__((constructor)) static void set_up(void) {
    dlclose(dlopen("libc.so.6", RTLD_NOW));
    is_set_up = 1;
}
#elif defined(NEEDS_SET_UP)
__attribute__((constructor)) static void check(void) { assert(is_set_up); }
#elif defined(LOOKS_UP_IN_DESTRUCTOR)
__attribute__((destructor)) static void look_up(void) {
    assert(dlsym(RTLD_DEFAULT, "cudaRuntimeGetVersion"));
    dlclose(dlopen("libc.so.6", RTLD_NOW));
}
#elif defined(CANNOT_LOAD)
int *broken = &is_set_up;
#endif
