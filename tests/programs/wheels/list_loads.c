// Opens each file in turn, and prints the modules that came with it or the loader's error.
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>

int main(int count, char **files) {
    for (int index = 1; index < count; index++) {
        struct link_map *module = dlopen(files[index], RTLD_NOW | RTLD_GLOBAL);
        if (!module)
            printf("failed: %s\n", dlerror());
        for (; module; module = module->l_next)
            puts(module->l_name);
    }
}
