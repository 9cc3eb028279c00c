// Does what its argument names while another thread lists the libraries, and waits there for a lock
// of ours. That is how a Python callback of dl_iterate_phdr waits for the GIL.

#include <assert.h>
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <semaphore.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static sem_t is_listing, may_go_on;

static int wait_there(struct dl_phdr_info *info, size_t size, void *unused) {
    (void)info, (void)size, (void)unused;
    sem_post(&is_listing);
    sem_wait(&may_go_on);
    return 1;
}

static void *list(void *unused) { return dl_iterate_phdr(wait_there, unused), unused; }

// The shim needs the list for this, and the loader does not.
static void *look_up_next(void *unused) { return dlsym(RTLD_NEXT, "cudaRuntimeGetVersion"), unused; }

int main(int, char **arguments) {
    const char *what = arguments[1];
    void *runtime = dlopen(arguments[2], RTLD_NOW | RTLD_GLOBAL);
    pthread_t lister, other;
    sem_init(&is_listing, 0, 0), sem_init(&may_go_on, 0, 0);
    pthread_create(&lister, NULL, list, NULL);
    sem_wait(&is_listing);

    if (!strcmp(what, "dlsym"))
        assert(dlsym(RTLD_DEFAULT, "cudaRuntimeGetVersion"));
    if (!strcmp(what, "dlclose"))
        assert(runtime && !dlclose(dlopen(arguments[2], RTLD_NOW)));
    if (!strcmp(what, "fork")) {
        pthread_create(&other, NULL, look_up_next, NULL);
        usleep(200 * 1000);
        if (!fork())
            _exit(0);
        wait(NULL);
    }
    sem_post(&may_go_on);
    pthread_join(lister, NULL);
}
