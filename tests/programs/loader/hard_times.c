// Usage: TROUBLE MOMENT PLUGIN RIVAL. Makes a plugin's calls while the process is in trouble, and
// prints their answers and how often they used the heap.

#include <assert.h>
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "toy.h"

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);

static __thread int allocations;
static bool heap_is_full;

void *malloc(size_t size) { return allocations++, heap_is_full ? NULL : __libc_malloc(size); }

void *calloc(size_t items, size_t size) {
    return allocations++, heap_is_full ? NULL : __libc_calloc(items, size);
}

void *realloc(void *block, size_t size) {
    return allocations++, heap_is_full ? NULL : __libc_realloc(block, size);
}

static sem_t is_listing;

// As a Python callback waits for the GIL, with the loader's list locked.
static int stay(struct dl_phdr_info *info, size_t size, void *unused) {
    (void)info, (void)size, (void)unused;
    sem_post(&is_listing);
    for (;;)
        pause();
    return 0;
}

static void *list_libraries(void *unused) { return dl_iterate_phdr(stay, unused), unused; }

static void begin(const char *trouble) {
    pthread_t thread;
    heap_is_full = strcmp(trouble, "full-heap") == 0;
    if (strcmp(trouble, "locked-list") == 0) {
        sem_init(&is_listing, 0, 0);
        pthread_create(&thread, NULL, list_libraries, NULL);
        sem_wait(&is_listing);
    }
}

int main(int argc, char **argv) {
    assert(argc == 5);
    const char *trouble = argv[1], *moment = argv[2];
    alarm(PATIENCE);
    void *plugin = dlopen(argv[3], RTLD_LAZY);
    int (*linked)(void) = dlsym(plugin, "linked");
    if (strcmp(moment, "after-a-load") == 0 || strcmp(moment, "in-a-child") == 0)
        assert(linked() > 0 && dlopen(argv[4], RTLD_LAZY));
    begin(trouble);

    // The child inherits the lock, held by a thread that it does not have.
    int status;
    if (strcmp(moment, "in-a-child") == 0 && fork())
        wait(&status), _exit(status != 0);
    alarm(PATIENCE);

    allocations = 0;
    bool looks_up = strcmp(moment, "looked-up") == 0;
    int number = looks_up ? number_from(dlsym(plugin, "cudaRuntimeGetVersion")) : linked();
    char line[32];
    _exit(write(1, line, sprintf(line, "%d\n%d\n", number, allocations)) < 0);
}
