// libgpushim_activate.so: whoever opens it with RTLD_GLOBAL turns gpushim on in a running process.
//
// Only a global library hears of each module that starts. But libgpushim must not become global:
// its exports would come before those of the runtimes that are loaded later. So this library is
// global in its place, and exports nothing else.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

typedef void (*Starting)(void *address_in_module);

static Starting starting;

void __gmon_start__(void) {
    if (starting) starting(__builtin_return_address(0));
}

// In a constructor, the loader's lock keeps other threads from loading or unloading anything.
// After a failure gpushim is not active, which the caller asks it.
__attribute__((constructor)) static void activate(void) {
    Dl_info own;
    if (!dladdr(&starting, &own)) return;
    const char *slash = strrchr(own.dli_fname, '/');
    int folder = slash ? (int)(slash + 1 - own.dli_fname) : 0;
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%.*slibgpushim.so", folder, own.dli_fname) >= PATH_MAX) return;

    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    Starting (*activate_from)(void *) = library ? dlsym(library, "gpushim_activate_from") : NULL;
    if (activate_from) starting = activate_from(&starting);
}
