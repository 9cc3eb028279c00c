// Runs its arguments as steps, each `verb` or `verb:path`. A step that asks prints the answer.

#include <assert.h>
#include <dlfcn.h>
#include <err.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "toy.h"

typedef int question(void);

static void *load(const char *path, int flags) {
    void *handle = dlopen(path, flags & RTLD_LAZY ? flags : flags | RTLD_NOW);
    if (!handle)
        errx(1, "%s", dlerror());
    return handle;
}

// Takes no reference, so that one `close` undoes one `open`.
static void *handle_of(const char *path) {
    void *handle = load(path, RTLD_NOLOAD);
    dlclose(handle);
    return handle;
}

static question *question_in(const char *path, const char *name) {
    question *found = dlsym(handle_of(path), name);
    if (!found)
        errx(2, "no step is called %s", name);
    return found;
}

static void ask_with_an_error_pending(const char *path) {
    question *linked = question_in(path, "linked");
    assert(!dlopen("libabsent.so", RTLD_NOW));
    int number = linked();
    const char *error = dlerror();
    printf("%d %s\n", number, error && strstr(error, "libabsent.so") ? "pending" : "lost");
}

static question *rival;
static int rivals_number;
static atomic_bool race_is_over;

static void *keep_asking(void *unused) {
    while (!race_is_over)
        assert(rival() == rivals_number);
    return unused;
}

// Opens, asks and closes `path` again and again, while another thread keeps asking the rival.
static void race(const char *path) {
    pthread_t thread;
    pthread_create(&thread, NULL, keep_asking, NULL);
    int first = 0;
    for (int round = 0; round < 300; round++) {
        void *handle = load(path, 0);
        int number = ((question *)dlsym(handle, "linked"))();
        first = first ? first : number;
        assert(number == first);
        dlclose(handle);
    }
    race_is_over = 1;
    pthread_join(thread, NULL);
    printf("%d %d\n", rivals_number, first);
}

static void step(const char *verb, const char *path) {
#define IS(name) (strcmp(verb, name) == 0)
    if (IS("open"))
        load(path, RTLD_LOCAL);
    else if (IS("open-lazy"))
        load(path, RTLD_LAZY);
    else if (IS("open-global"))
        load(path, RTLD_GLOBAL);
    else if (IS("open-deep"))
        load(path, RTLD_DEEPBIND);
    else if (IS("open-deep-unseen"))
        assert(dlmopen(LM_ID_BASE, path, RTLD_LAZY | RTLD_DEEPBIND));
    else if (IS("fail-to-open"))
        assert(!dlopen(path, RTLD_NOW));
    else if (IS("close-unseen"))
        ((int (*)(void *))dlsym(load("libdl.so.2", 0), "dlclose"))(handle_of(path));
    else if (IS("close"))
        dlclose(handle_of(path));
    else if (IS("loaded"))
        printf("%d\n", dlopen(path, RTLD_LAZY | RTLD_NOLOAD) != NULL);
    else if (IS("tail_call"))
        printf("%d\n", number_from(dlsym(handle_of(path), verb)));
    else if (IS("address"))
        printf("%d\n", number_from(*(get_version **)dlsym(handle_of(path), verb)));
    else if (IS("by_handle"))
        printf("%d\n", number_from(dlsym(handle_of(path), "cudaRuntimeGetVersion")));
    else if (IS("by_default") && !path)
        printf("%d\n", number_from(dlsym(RTLD_DEFAULT, "cudaRuntimeGetVersion")));
#ifdef LINKED
    // Without PIE, taking the address makes the program's own stub stand for the function.
    else if (IS("linked") && !path)
        printf("%d\n", number_from((get_version *volatile){cudaRuntimeGetVersion}));
#endif
    else if (IS("error-pending"))
        ask_with_an_error_pending(path);
    else if (IS("rival"))
        rival = question_in(path, "linked"), rivals_number = rival();
    else if (IS("race"))
        race(path);
    else
        printf("%d\n", question_in(path, verb)());
}

int main(int argc, char **argv) {
    for (int index = 1; index < argc; index++) {
        char *path = strdupa(argv[index]), *verb = strsep(&path, ":");
        step(verb, path);
    }
}
