// Usage: PLUGIN FUNCTION keep|unload RUNTIME. Calls that function, and then loads and uses the GPU.

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

int main(int, char **arguments) {
    void *plugin = dlopen(arguments[1], RTLD_NOW), *block;
    ((void (*)(void))dlsym(plugin, arguments[2]))();
    if (!strcmp(arguments[3], "unload"))
        dlclose(plugin);
    void *runtime = dlopen(arguments[4], RTLD_NOW | RTLD_GLOBAL);
    int (*allocate)(void **, size_t) = dlsym(runtime, "cudaMalloc");
    printf("status %d\n", allocate(&block, 4096));
}
