// gpushim: lazy calls, locked handle maps, BLAS handles, fences, allocation and devices, for CUDA
// and HIP alike. docs/c-api.md is the guide; docs/concurrency.md has the guarantees and limits.
//
// - A function returns 0, a gpushim_status, or the status of a callback of yours that failed.
//   One that returns a pointer fails with null. gpushim_last_error() then says why.
// - Any thread may call any function, but no signal handler may.
// - No lock is held while a callback runs, so it may block or call back in.
// - A stream is a cudaStream_t, a CUstream or a hipStream_t. Null is the legacy default stream.
// - Set a struct's `size` to its sizeof, so that later versions can add members.

#ifndef GPUSHIM_H
#define GPUSHIM_H

// Generated from the Rust source: `UPDATE_HEADER=1 cargo test --workspace --test header`.

#include <stddef.h>
#include <stdint.h>

#define GPUSHIM_VERSION_MAJOR 0
#define GPUSHIM_VERSION_MINOR 1

// In place of a device's number: the calling thread's current one.
#define GPUSHIM_CURRENT_DEVICE -1

// Our own statuses. They keep clear of -1, of errno values and of the vendors' codes, so that a
// callback can return any of those.
typedef enum gpushim_status {
  GPUSHIM_OK = 0,
  // A null pointer, or a value out of range.
  GPUSHIM_ERROR_ARGUMENT = -1001,
  // The map has no such key.
  GPUSHIM_ERROR_NOT_FOUND = -1002,
  // The call would wait for a thread that waits for this one.
  GPUSHIM_ERROR_CYCLE = -1003,
  // The map was freed meanwhile.
  GPUSHIM_ERROR_FREED = -1004,
  // About 2^32 leases of one value are out.
  GPUSHIM_ERROR_TOO_MANY_LEASES = -1005,
  // The work has not finished yet.
  GPUSHIM_ERROR_TIMED_OUT = -1006,
  // The GPU runtime or the BLAS library cannot be found, or lacks a function.
  GPUSHIM_ERROR_NO_RUNTIME = -1007,
  // The program's GPU calls do not pass through this library.
  GPUSHIM_ERROR_NO_HOOKS = -1008,
  // The GPU is out of memory.
  GPUSHIM_ERROR_OUT_OF_MEMORY = -1009,
  // The stream is capturing a graph.
  GPUSHIM_ERROR_CAPTURING = -1010,
  // The vendor's library failed. The message has its code.
  GPUSHIM_ERROR_VENDOR = -1011,
  // A task of gpushim.hpp threw an exception.
  GPUSHIM_ERROR_EXCEPTION = -1012,
  // A bug in gpushim.
  GPUSHIM_ERROR_INTERNAL = -1013,
} gpushim_status;

// Committed work that may still be running, on any streams of any runtimes.
typedef struct gpushim_fence gpushim_fence;

// Tasks that queue until initialisation succeeds, and then run in order, once each. From then on
// the queue is open, and a task runs at once.
typedef struct gpushim_lazy gpushim_lazy;

// Keeps one value from being destroyed, whatever happens to its map. Leases are shared: several
// threads may hold one of the same value.
typedef struct gpushim_lease gpushim_lease;

// One value for each handle and stream, created once and destroyed once.
typedef struct gpushim_map gpushim_map;

// The CUDA runtime, the CUDA driver or HIP. It is never freed. Wherever one is asked for, null
// means the one that `gpushim_runtime_open` gives for a null name.
typedef struct gpushim_runtime gpushim_runtime;

// Gets one line, without its newline. It may run on any thread, on several at once, inside a GPU
// call and under our locks, so it must call neither gpushim nor a GPU runtime, and must not throw.
typedef void (*gpushim_log)(const char *line, void *arg);

// Returns 0, or any other number as its failure.
typedef int (*gpushim_task)(void *arg);

// Ends the life of an `arg`. May be null.
typedef void (*gpushim_drop)(void *arg);

// Stores a key's value and returns 0, or returns any other number as its failure. Runs on the
// thread that asked first, and never twice at once for one key.
typedef int (*gpushim_create)(uintptr_t handle, uintptr_t stream, void *arg, void **value);

// Runs on the thread that removed the value or released its last lease, whichever came later.
typedef void (*gpushim_destroy)(void *value, void *arg);

// What a GPU is, and where it sits.
typedef struct gpushim_device {
  // `sizeof(gpushim_device)`. It comes back as the number of bytes that were filled in.
  size_t size;
  // In bytes.
  size_t memory;
  // Whether it is part of the CPU.
  int integrated;
  char name[256];
  // Such as "gfx908" or "sm_90": the real one, whatever `HSA_OVERRIDE_GFX_VERSION` says. Empty
  // if the kernel does not tell.
  char architecture[32];
  // Such as "0000:c3:00.0".
  char pci_address[20];
} gpushim_device;

// A piece of committed work that is not on a stream. `poll` and `wait` run on several threads at
// once, and again after the work has finished.
typedef struct gpushim_work {
  // `sizeof(gpushim_work)`.
  size_t size;
  void *arg;
  // Returns `GPUSHIM_ERROR_TIMED_OUT` while the work runs, and then 0 or its failure.
  int (*poll)(void *arg);
  // Blocks until the work has finished, and returns 0 or its failure.
  int (*wait)(void *arg);
  // Runs once, when the fence no longer needs `arg`.
  gpushim_drop drop;
} gpushim_work;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Why this thread's latest failed call failed, or "". The next failure overwrites it.
const char *gpushim_last_error(void);

// Gives a callback's failure a message: `return gpushim_fail(status, "why");`. Whoever gets the
// status then gets the message, on whichever thread.
int gpushim_fail(int status, const char *message);

// The version of the library that is loaded, such as "0.1.0".
const char *gpushim_version(void);

// Sends the lines that `GPUSHIM_LOG` asks for to `log`, and no longer to stderr or
// `GPUSHIM_LOG_FILE`. Null undoes that. It does not wait for an earlier callback to return.
void gpushim_set_log(gpushim_log log, void *arg);

// A queue that `gpushim_lazy_init` opens, if `init` succeeds or is null.
struct gpushim_lazy *gpushim_lazy_new(gpushim_task init, void *arg);

// Runs `task` and returns its status, if the queue is open or the caller is one of its tasks.
// Otherwise queues it and returns 0. Never waits for another thread.
int gpushim_lazy_call(struct gpushim_lazy *lazy, gpushim_task task, void *arg);

// As `gpushim_lazy_call`, and `drop(arg)` runs exactly once: after the task, or when it is certain
// that the task will never run, even because of a bad argument.
int gpushim_lazy_call_owned(struct gpushim_lazy *lazy,
                            gpushim_task task,
                            void *arg,
                            gpushim_drop drop);

// Runs the initialiser and then the queue. If the initialiser fails, returns its status and can be
// tried again, with the queue intact. Otherwise every task runs, and it returns the first failure.
//
// While another thread does this, waits until the queue has drained. From a task or the
// initialiser, and once the queue is open, returns 0 at once.
int gpushim_lazy_init(struct gpushim_lazy *lazy);

// Drops the tasks that never ran. A task may free its own queue, whose drain then goes on. Does
// nothing to null, or to the queue of `gpushim_runtime_lazy`.
void gpushim_lazy_free(struct gpushim_lazy *lazy);

// Returns 0 if the program's GPU calls pass through this library, so that its fixes apply. That is
// never so with libgpushim_api, nor if the runtime was linked first.
int gpushim_check_hooks(void);

// The process's one queue that opens when CUDA or HIP has started, or null if
// `gpushim_check_hooks` fails. The thread whose GPU call started the runtime runs the tasks, when
// that call has returned. `gpushim_lazy_init` on this queue starts the runtime.
struct gpushim_lazy *gpushim_runtime_lazy(void);

// An empty map. `destroy` may be null. `arg` must last until the last value has been destroyed.
struct gpushim_map *gpushim_map_new(gpushim_create create, gpushim_destroy destroy, void *arg);

// The same, and `drop` runs once on `arg`: when the map has been freed, no `create` is running and
// the last value has been destroyed. After a failure, `arg` is still the caller's.
struct gpushim_map *gpushim_map_new_owned(gpushim_create create,
                                          gpushim_destroy destroy,
                                          void *arg,
                                          gpushim_drop drop);

// Leases the key's value: the one there is, the one that another thread is creating, or a new one.
// If `create` fails, returns its status, and the next call tries again. If the wait could never
// end, returns `GPUSHIM_ERROR_CYCLE`.
int gpushim_map_acquire(struct gpushim_map *map,
                        uintptr_t handle,
                        uintptr_t stream,
                        struct gpushim_lease **lease);

// What `create` stored. Null for a null lease.
void *gpushim_lease_value(const struct gpushim_lease *lease);

// Gives a lease back, from any thread. Does nothing to null.
void gpushim_lease_release(struct gpushim_lease *lease);

// Forgets the key's value, which is destroyed now or when its last lease is released. Never waits.
// Returns `GPUSHIM_ERROR_NOT_FOUND` if there was none.
int gpushim_map_remove(struct gpushim_map *map, uintptr_t handle, uintptr_t stream);

// Removes every key. Does nothing to null.
void gpushim_map_clear(struct gpushim_map *map);

// Clears and frees the map, and never waits: leases stay good, and running creations finish. Only
// its callbacks may still call it. Does nothing to null.
void gpushim_map_free(struct gpushim_map *map);

// Finds a runtime. `name` is "cuda", "hip", a library's name or path, or null for any.
//
// Unless a library is named, it takes the one that the program has loaded. Failing that, it loads
// and starts the first installed one that has a GPU. A null name keeps its first answer.
int gpushim_runtime_open(const char *name, const struct gpushim_runtime **runtime);

// How many GPUs the program can use. Starts the runtime.
int gpushim_device_count(const struct gpushim_runtime *runtime, int *count);

// Describes the GPU that the runtime numbers `index`. With libgpushim, that order is the one that
// `GPUSHIM_DEVICES` and `GPUSHIM_DEVICE_ORDER` ask for.
int gpushim_device_get(const struct gpushim_runtime *runtime,
                       int index,
                       struct gpushim_device *device);

// Allocates `size` bytes on `device`, with no pool or cache between. Any stream may use the block
// at once. The current device stays as it is. A size of 0 gives null.
int gpushim_alloc(const struct gpushim_runtime *runtime, int device, size_t size, void **block);

// Waits until `stream`, the last to use the block, has finished its work so far, and frees the
// block. After a failure it is still allocated. Does nothing to null.
int gpushim_free(const struct gpushim_runtime *runtime, void *block, void *stream);

// For `torch.cuda.memory.CUDAPluggableAllocator`: allocates through the caller's runtime.
// On failure it throws `std::runtime_error` at PyTorch, and gives other callers null.
extern void *gpushim_torch_alloc(size_t size, int device, void *stream);

// Frees a block of `gpushim_torch_alloc` once `stream` has finished its earlier work.
extern void gpushim_torch_free(void *block, size_t size, int device, void *stream);

// Leases the `cublasHandle_t` or `hipblasHandle_t` of this thread, the current device and `stream`,
// which must be that device's. It has its stream set and a workspace of its own: set neither.
// After the thread has ended, another inherits the handle.
int gpushim_blas_handle(const struct gpushim_runtime *runtime,
                        void *stream,
                        struct gpushim_lease **lease);

// In the same way, leases a workspace of `*size` bytes for cuBLASLt or hipBLASLt.
int gpushim_blas_lt_workspace(const struct gpushim_runtime *runtime,
                              void *stream,
                              struct gpushim_lease **lease,
                              size_t *size);

// Sets the size of the workspaces that are made from now on. It starts as 32 MiB.
int gpushim_blas_set_workspace_size(size_t size);

// Forgets every thread's handles and workspaces. Each is destroyed now, or when its last lease is
// released. That waits for its device, so it must not happen while a graph is being captured.
void gpushim_blas_clear(void);

// An empty fence.
struct gpushim_fence *gpushim_fence_new(void);

// Adds work of another kind, which must have been committed. The struct is copied. After a
// failure, `arg` is still the caller's.
int gpushim_fence_add_work(struct gpushim_fence *fence, const struct gpushim_work *work);

// Returns when all the work added before this call has finished, with the first failure among it.
int gpushim_fence_wait(struct gpushim_fence *fence);

// As `gpushim_fence_wait`, but gives up with `GPUSHIM_ERROR_TIMED_OUT`, and can then be repeated.
// With a limit of 0 it only asks.
int gpushim_fence_wait_for(struct gpushim_fence *fence, uint64_t nanoseconds);

// Frees the fence, and does not wait for its work. Does nothing to null.
void gpushim_fence_free(struct gpushim_fence *fence);

// Adds all the work that `stream` has been given so far. Never waits. The stream may then be
// destroyed, or begin to capture a graph.
int gpushim_fence_add_stream(struct gpushim_fence *fence,
                             const struct gpushim_runtime *runtime,
                             void *stream);

// Adds an `MTLCommandBuffer` that has been committed, and keeps it alive until it has finished. One
// that has not is refused, since a wait on it might never end.
//
// An `MPSCommandBuffer` stands for its root buffer, which `commitAndContinue` replaces: take the
// `rootCommandBuffer` before that call, and add it afterwards. Untested on macOS.
int gpushim_fence_add_metal(struct gpushim_fence *fence, void *command_buffer);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* GPUSHIM_H */
