// A plugin that hands gpushim its functions, and never takes them back.

#include <dlfcn.h>
#include <stdio.h>

#include "gpushim.h"

static void hear(const char *line, void *) { printf("heard %s\n", line); }

// Asking for the report takes most of the library's locks, and a GPU call most of the rest.
static void hear_and_call_back(const char *line, void *) {
    size_t (*report)(char *, size_t) = dlsym(RTLD_DEFAULT, "gpushim_report_json");
    int (*version)(int *) = dlsym(RTLD_DEFAULT, "cudaRuntimeGetVersion");
    report(NULL, 0);
    if (version) version(&(int){0});
    hear(line, NULL);
}

static int task(void *) { return puts("the task ran") < 0; }

static void drop(void *) { puts("the task was dropped"); }

void listen_to_lines(void) { gpushim_set_log(hear, NULL); }

void listen_and_call_back(void) { gpushim_set_log(hear_and_call_back, NULL); }

void queue_a_task(void) { gpushim_lazy_call_owned(gpushim_runtime_lazy(), task, NULL, drop); }
