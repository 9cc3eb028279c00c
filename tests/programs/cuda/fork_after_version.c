// Asks for the `driver`'s or the `runtime`'s version, forks, and prints how cuInit ends in the child.

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int count, char **words) {
    int version, status;
    if (count != 2) return 2;
    if (!strcmp(words[1], "driver") && cudaDriverGetVersion(&version)) return 1;
    if (!strcmp(words[1], "runtime") && cudaRuntimeGetVersion(&version)) return 1;
    if (fork() == 0) {
        int (*init)(unsigned) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuInit");
        _exit(init(0));
    }
    wait(&status);
    printf("%d\n", status);
}
