// A library that uses a runtime. Each function gives the number of the one that it reached.

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

#include "toy.h"

int linked(void) {
    int number = 0, error = cudaRuntimeGetVersion(&number);
    return error ? -error : number;
}

// The host makes these calls. Taking the address would change how the others are linked.
#ifdef TAIL_CALL
int tail_call(int *out) { return cudaRuntimeGetVersion(out); }
#elif defined(ADDRESS)
get_version *const address = cudaRuntimeGetVersion;
#endif

int by_default(void) { return number_from(dlsym(RTLD_DEFAULT, "cudaRuntimeGetVersion")); }

int by_next(void) { return number_from(dlsym(RTLD_NEXT, "cudaRuntimeGetVersion")); }

// Only this library's RUNPATH leads to the sibling.
int by_sibling(void) {
    void *sibling = dlopen("libsibling.so", RTLD_NOW);
    return sibling ? number_from(dlsym(sibling, "cudaRuntimeGetVersion")) : 0;
}

#ifdef AT_BOTH_ENDS
__attribute__((constructor)) static void first(void) { printf("constructor %d\n", linked()); }
__attribute__((destructor)) static void last(void) { printf("destructor %d\n", linked()); }
#endif

#ifdef WAITS_FOR_A_THREAD
static void *ask(void *unused) {
    printf("thread %d\n", linked());
    return unused;
}

// Under dlopen, this holds the loader's lock while it waits.
__attribute__((constructor)) static void start(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, ask, NULL);
    pthread_join(thread, NULL);
}
#endif
