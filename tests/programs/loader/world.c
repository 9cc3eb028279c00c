// Runs its arguments as steps, each `verb:path`, and has every loaded module probe after each.

#include "world.h"

#include <stdlib.h>
#include <string.h>

#define MOST 64

static void (*probes[MOST])(void);

static struct {
    const char *path;
    void *handle;
} opened[MOST];
static int count;

void enrol(int module, void (*probe)(void)) { probes[module] = probe; }

void show_call(const char *label, function *reached) {
    int number = 0, error = reached ? reached(&number) : 0;
    printf("%s %d\n", label, error ? -error : number);
}

void show_variable(const char *label, int *variable) {
    printf("%s %d\n", label, variable ? ++*variable : 0);
}

static void open_it(const char *how, const char *path) {
    int flags = strstr(how, "lazy") ? RTLD_LAZY : RTLD_NOW;
    flags |= strstr(how, "global") ? RTLD_GLOBAL : 0;
    flags |= strstr(how, "deep") ? RTLD_DEEPBIND : 0;
    void *handle = dlopen(path, flags);
    if (!handle)
        exit(1);
    opened[count].path = path, opened[count++].handle = handle;
    show_call("by handle", dlsym(handle, "cudaRuntimeGetVersion"));
    show_variable("variable by handle", dlsym(handle, "cuInit"));
}

static void close_it(const char *path) {
    for (int index = 0; index < count; index++)
        if (opened[index].path && strcmp(opened[index].path, path) == 0) {
            opened[index].path = NULL;
            if (dlclose(opened[index].handle))
                exit(1);
            return;
        }
}

int main(int argc, char **argv) {
    setlinebuf(stdout);
    for (int index = 0; index < argc; index++) {
        printf("step %d\n", index);
        char *path = argv[index], *verb = index ? strsep(&path, ":") : "start";
        if (strncmp(verb, "open", 4) == 0)
            open_it(verb, path);
        else if (strcmp(verb, "close") == 0)
            close_it(path);
        else if (strcmp(verb, "fail") == 0 && dlopen(path, RTLD_NOW))
            return 1;
        for (int module = 0; module < MOST; module++)
            if (probes[module])
                probes[module]();
    }
}
