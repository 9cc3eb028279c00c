// Written against the header beside it, and uses all of that. Neither file may change.
#include <cuda_runtime_api.h>
#include <gpushim.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) \
    ((condition) ? (void)0 \
                 : (printf("line %d: %s (%s)\n", __LINE__, #condition, gpushim_last_error()), exit(1)))

// Built programs have these numbers in them.
_Static_assert(GPUSHIM_CURRENT_DEVICE == -1 && GPUSHIM_OK == 0 && GPUSHIM_ERROR_ARGUMENT == -1001 &&
                   GPUSHIM_ERROR_NOT_FOUND == -1002 && GPUSHIM_ERROR_CYCLE == -1003 &&
                   GPUSHIM_ERROR_FREED == -1004 && GPUSHIM_ERROR_TOO_MANY_LEASES == -1005 &&
                   GPUSHIM_ERROR_TIMED_OUT == -1006 && GPUSHIM_ERROR_NO_RUNTIME == -1007 &&
                   GPUSHIM_ERROR_NO_HOOKS == -1008 && GPUSHIM_ERROR_OUT_OF_MEMORY == -1009 &&
                   GPUSHIM_ERROR_CAPTURING == -1010 && GPUSHIM_ERROR_VENDOR == -1011 &&
                   GPUSHIM_ERROR_EXCEPTION == -1012 && GPUSHIM_ERROR_INTERNAL == -1013,
               "a constant has changed");

static int count(void *counter) { return ++*(int *)counter, 0; }
static void drop(void *counter) { *(int *)counter += 100; }
static int refuse(void *why) { return gpushim_fail(7, why); }
static void hear(const char *line, void *lines) { *(int *)lines += strncmp(line, "gpushim", 7) == 0; }

static void queues(void) {
    int runs = 0;
    gpushim_lazy *lazy = gpushim_lazy_new(count, &runs);
    EXPECT(gpushim_lazy_call(lazy, count, &runs) == 0);
    EXPECT(gpushim_lazy_call_owned(lazy, count, &runs, drop) == 0 && runs == 0);
    EXPECT(gpushim_lazy_init(lazy) == 0 && runs == 103);
    EXPECT(gpushim_lazy_call(lazy, refuse, "no") == 7 && strstr(gpushim_last_error(), "no"));
    gpushim_lazy_free(lazy);
}

static int create(uintptr_t handle, uintptr_t stream, void *counter, void **value) {
    *value = (void *)(handle + stream);
    return count(counter);
}

static void destroy(void *value, void *counter) { *(int *)counter += value ? 10 : 0; }

static void maps(void) {
    for (int is_owned = 0; is_owned < 2; is_owned++) {
        int events = 0;
        gpushim_map *map = is_owned ? gpushim_map_new_owned(create, destroy, &events, drop)
                                    : gpushim_map_new(create, destroy, &events);
        gpushim_lease *lease;
        EXPECT(gpushim_map_acquire(map, 1, 2, &lease) == 0 && gpushim_lease_value(lease) == (void *)3);
        EXPECT(gpushim_map_remove(map, 1, 2) == 0 && events == 1);
        gpushim_lease_release(lease);
        EXPECT(gpushim_map_remove(map, 1, 2) == GPUSHIM_ERROR_NOT_FOUND && events == 11);
        EXPECT(gpushim_map_acquire(map, 3, 4, &lease) == 0);
        gpushim_lease_release(lease);
        gpushim_map_clear(map);
        EXPECT(events == 22);
        gpushim_map_free(map);
        EXPECT(events == 22 + 100 * is_owned);
    }
}

static void devices_and_memory(const gpushim_runtime *cuda) {
    int gpus = 0;
    gpushim_device gpu = {.size = sizeof gpu};
    EXPECT(gpushim_device_count(cuda, &gpus) == 0 && gpus == 1);
    EXPECT(gpushim_device_get(cuda, 0, &gpu) == 0 && gpu.size == sizeof gpu);
    EXPECT(gpu.memory == 4UL << 30 && !gpu.integrated && gpu.name[0]);
    EXPECT(strncmp(gpu.architecture, "sm_", 3) == 0 && strlen(gpu.pci_address) == 12);

    void *block;
    char back[4];
    EXPECT(gpushim_alloc(cuda, GPUSHIM_CURRENT_DEVICE, 1UL << 40, &block) == GPUSHIM_ERROR_OUT_OF_MEMORY);
    EXPECT(gpushim_alloc(cuda, GPUSHIM_CURRENT_DEVICE, 4, &block) == 0);
    EXPECT(cudaMemcpy(block, "abc", 4, cudaMemcpyHostToDevice) == 0);
    EXPECT(cudaMemcpy(back, block, 4, cudaMemcpyDeviceToHost) == 0 && strcmp(back, "abc") == 0);
    EXPECT(gpushim_free(cuda, block, NULL) == 0);
    EXPECT((block = gpushim_torch_alloc(4, 0, NULL)));
    gpushim_torch_free(block, 4, 0, NULL);
    EXPECT(cudaFree(block) != 0 && cudaGetLastError() != 0);
}

static void blas(const gpushim_runtime *cuda) {
    gpushim_lease *handle, *workspace;
    size_t size;
    EXPECT(gpushim_blas_set_workspace_size(1 << 20) == 0);
    EXPECT(gpushim_blas_handle(cuda, NULL, &handle) == 0 && gpushim_lease_value(handle));
    EXPECT(gpushim_blas_lt_workspace(cuda, NULL, &workspace, &size) == 0 && size == 1 << 20);
    gpushim_lease_release(handle);
    gpushim_lease_release(workspace);
    gpushim_blas_clear();
}

static int poll_work(void *state) { return *(int *)state ? 0 : GPUSHIM_ERROR_TIMED_OUT; }
static int finish_work(void *state) { return *(int *)state = 1, 0; }

static void fences(const gpushim_runtime *cuda) {
    int state = 0;
    gpushim_work work = {sizeof work, &state, poll_work, finish_work, drop};
    gpushim_fence *fence = gpushim_fence_new();
    EXPECT(gpushim_fence_add_stream(fence, cuda, NULL) == 0);
    EXPECT(gpushim_fence_add_work(fence, &work) == 0);
    EXPECT(gpushim_fence_add_metal(fence, NULL) < 0);
    EXPECT(gpushim_fence_wait_for(fence, 0) == GPUSHIM_ERROR_TIMED_OUT);
    EXPECT(gpushim_fence_wait(fence) == 0);
    gpushim_fence_free(fence);
    EXPECT(state == 101);
}

int main(void) {
    int major, minor, runs = 0, lines = 0;
    EXPECT(sscanf(gpushim_version(), "%d.%d", &major, &minor) == 2);
    EXPECT(major * 1000 + minor >= GPUSHIM_VERSION_MAJOR * 1000 + GPUSHIM_VERSION_MINOR);
    queues();
    maps();

    gpushim_status hooks = gpushim_check_hooks();
    EXPECT(hooks == GPUSHIM_OK || hooks == GPUSHIM_ERROR_NO_HOOKS);
    gpushim_lazy *when_started = gpushim_runtime_lazy();
    EXPECT(hooks ? !when_started : gpushim_lazy_call(when_started, count, &runs) == 0 && runs == 0);

    const gpushim_runtime *cuda;
    gpushim_set_log(hear, &lines);
    EXPECT(cudaFree(NULL) == 0 && gpushim_runtime_open("cuda", &cuda) == 0);
    devices_and_memory(cuda);
    blas(cuda);
    fences(cuda);
    gpushim_set_log(NULL, NULL);
    printf("hooks %d, tasks %d, heard %d\n", hooks == GPUSHIM_OK, runs, lines > 0);
}
