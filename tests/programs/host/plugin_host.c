// Calls a plugin's function, unloads the plugin if told to, and then uses the GPU.

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

int cudaMalloc(void **block, size_t size);

int main(int, char **arguments) {
    void *plugin = dlopen(arguments[1], RTLD_NOW), *block;
    ((void (*)(void))dlsym(plugin, arguments[2]))();
    if (!strcmp(arguments[3], "unload"))
        dlclose(plugin);
    printf("status %d\n", cudaMalloc(&block, 4096));
}
