// Usage: PLUGIN ROUNDS. Loads, calls and unloads it again and again. Prints how the heap has grown.

#include <assert.h>
#include <dlfcn.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

static long after_rounds(const char *path, int rounds) {
    while (rounds--) {
        void *plugin = dlopen(path, RTLD_NOW);
        assert(((int (*)(void))dlsym(plugin, "linked"))() == 1);
        dlclose(plugin);
    }
    return mallinfo2().uordblks;
}

int main(int argc, char **argv) {
    assert(argc == 3);
    long before = after_rounds(argv[1], 20);
    printf("%ld\n", after_rounds(argv[1], atoi(argv[2])) - before);
}
