// Usage: FOLDER COUNT. Loads 0.so, 1.so and so on, and takes each one's step after its load.

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    for (int index = 0; argc == 3 && index < atoi(argv[2]); index++) {
        char path[4096];
        snprintf(path, sizeof path, "%s/%d.so", argv[1], index);
        void *plugin = dlopen(path, RTLD_NOW | RTLD_LOCAL);
        int (*step)(void) = plugin ? dlsym(plugin, "step") : NULL;
        if (!step || step()) return 1;
    }
    return argc != 3;
}
