// What gpushim's own pool promises beyond the vendors' contract. Runs the scenario that is named, on
// two GPUs of 4 GiB.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "either.h"

static _Atomic uint32_t gate;
static Stream a, b;

static void *allocate(size_t size, Stream stream) {
    void *block;
    CHECK(MallocAsync(&block, size, stream));
    return block;
}

static void *pair(size_t size, Stream stream) {
    void *block = allocate(size, stream);
    CHECK(FreeAsync(block, stream));
    return block;
}

// The stream will write to the block once the gate opens.
static void *pending_pair(size_t size, Stream stream) {
    void *block = allocate(size, stream);
    hold(stream, &gate, block);
    CHECK(FreeAsync(block, stream));
    return block;
}

static void open_gate_soon(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, raise_later, &gate);
}

static Pool default_pool(int device) {
    Pool pool;
    CHECK(DeviceGetDefaultMemPool(&pool, device));
    return pool;
}

static size_t figure(int device, ENUM GPU(MemPoolAttr) attribute) {
    uint64_t bytes;
    CHECK(MemPoolGetAttribute(default_pool(device), attribute, &bytes));
    return bytes;
}

#define USED(device) figure(device, GPU(MemPoolAttrUsedMemCurrent))
#define RESERVED(device) figure(device, GPU(MemPoolAttrReservedMemCurrent))

// cudaRuntimeGetVersion marks the steady part in the simulator's log.
static void steady(void) {
    for (int round = 0, version; round < 100; round++) {
        if (round == 50) CHECK(RuntimeGetVersion(&version));
        for (size_t size = 100; size < 100 * MIB; size *= 3) pair(size, a), pair(size, b);
    }
}

static void own_stream_only(void) {
    void *block = pending_pair(MIB, a);
    EXPECT(pair(MIB, a) == block);
    EXPECT(allocate(MIB, b) != block);
    CHECK(StreamSynchronize(b));
    EXPECT(allocate(MIB, b) != block);
    gate = 1;
    CHECK(StreamSynchronize(a));
    EXPECT(allocate(MIB, b) == block);
}

// The program makes no wait that the pool could learn from.
static void hand_over(void) {
    for (int round = 0; round < 200; round++) {
        CHECK(FreeAsync(allocate(8 * MIB, a), b));
        while (GPU(StreamQuery)(b)) usleep(10);
    }
    EXPECT(RESERVED(0) <= 32 * MIB);
}

// Enough is freed for the pool to give some back, which the vendor does only on an idle device.
static void beside_a_stuck_stream(void) {
    pending_pair(MIB, b);
    for (size_t size = 100; size < 400; size += 60) {
        pair(size * MIB, a);
        CHECK(StreamSynchronize(a));
    }
    gate = 1;
}

static void bounded(void) {
    size_t whole = free_on(0);
    for (size_t size = 20; size < 1000; size += size / 3) {
        pair(size * MIB, a);
        CHECK(DeviceSynchronize());
        EXPECT(RESERVED(0) <= (size + size / 2 + 64) * MIB);
    }
    for (int tries = 0; tries < 2000 && whole - free_on(0) > RESERVED(0) + 32 * MIB; tries++) usleep(1000);
    EXPECT(whole - free_on(0) <= RESERVED(0) + 32 * MIB);
}

static void gives_way(void) {
    void *block;
    allocate(150 * MIB, a);
    pending_pair(3000 * MIB, a);
    open_gate_soon();
    CHECK(Malloc(&block, 3500 * MIB));
    CHECK(GetLastError());
    CHECK(Free(block));
    pair(3000 * MIB, a);
    // Rounded up, this one would not fit.
    pair(3930 * MIB, b);
    CHECK(GetLastError());
    EXPECT(GPU(Malloc)(&block, 5000 * MIB) == GPU(ErrorMemoryAllocation));
    EXPECT(GPU(GetLastError)() == GPU(ErrorMemoryAllocation));
    EXPECT(RESERVED(0) == (150 + 3930) * MIB);
}

static void fills_the_gpu(void) {
    for (int i = 0; i < 3; i++) allocate(1340 * MIB, a);
}

static void figures(void) {
    size_t whole = free_on(1);
    Stream there = stream_on(1);
    void *kept = allocate(1000, there);
    pair(300 * MIB, there);
    EXPECT(USED(1) == 1000 && RESERVED(1) == 300 * MIB + 1024 && USED(0) + RESERVED(0) == 0);
    EXPECT(figure(1, GPU(MemPoolAttrUsedMemHigh)) == 300 * MIB + 1000);
    CHECK(StreamSynchronize(there));
    CHECK(MemPoolTrimTo(default_pool(1), 400 * MIB));
    EXPECT(RESERVED(1) == 300 * MIB + 1024);
    CHECK(MemPoolTrimTo(default_pool(1), 0));
    EXPECT(RESERVED(1) == 1024 && free_on(1) > whole - 32 * MIB);
    EXPECT(figure(1, GPU(MemPoolAttrReservedMemHigh)) == 300 * MIB + 1024);
    CHECK(Free(kept));
    CHECK(MemPoolSetAttribute(default_pool(1), GPU(MemPoolAttrUsedMemHigh), &(uint64_t){0}));
    EXPECT(figure(1, GPU(MemPoolAttrUsedMemHigh)) + RESERVED(1) == 0);
}

static void freed_twice(void) {
    void *block = pair(MIB, a);
    EXPECT(GPU(FreeAsync)(block, a) == GPU(ErrorInvalidValue));
    EXPECT(GPU(Free)(block) == GPU(ErrorInvalidValue));
    EXPECT(allocate(MIB, a) == block);
    CHECK(MemsetAsync(block, 1, MIB, a));
}

// CUDA refuses it, and HIP takes it.
static void captured_free(void) {
    GPU(Graph_t) graph;
    void *block = allocate(MIB, a);
    CHECK(StreamBeginCapture(a, GPU(StreamCaptureModeGlobal)));
    int is_taken = !GPU(FreeAsync)(block, a);
    CHECK(StreamEndCapture(a, &graph));
    EXPECT(USED(0) == (is_taken ? 0 : MIB) && allocate(MIB, a) != block);
}

// A stream that takes the old one's handle is another stream.
static void destroyed_stream(void) {
    void *block = pending_pair(MIB, a);
    open_gate_soon();
    CHECK(StreamDestroy(a));
    a = stream_on(0);
    void *next = allocate(MIB, a);
    EXPECT(next != block || gate);
    for (int tries = 0; next != block; tries++) {
        EXPECT(tries < 1000);
        usleep(5000);
        next = allocate(MIB, a);
        EXPECT(next != block || gate);
    }
}

static void *pair_on_own_stream(void *unused) {
    (void)unused;
    return pair(MIB, GPU(StreamPerThread));
}

static void per_thread(void) {
    void *block = pending_pair(MIB, GPU(StreamPerThread)), *other;
    pthread_t thread;
    pthread_create(&thread, NULL, pair_on_own_stream, NULL);
    pthread_join(thread, &other);
    EXPECT(other != block && pair_on_own_stream(NULL) == block);
    gate = 1;
    for (int round = 0; round < 20; round++) {
        CHECK(DeviceSynchronize());
        pthread_create(&thread, NULL, pair_on_own_stream, NULL);
        pthread_join(thread, NULL);
    }
    EXPECT(RESERVED(0) == 2 * MIB);
}

static void each_null_stream(void) {
    void *first = pair(MIB, NULL);
    CHECK(SetDevice(1));
    EXPECT(pair(MIB, NULL) != first && RESERVED(1) == MIB);
    CHECK(SetDevice(0));
    EXPECT(pair(MIB, NULL) == first);
}

static void freed_on_another_device(void) {
    Stream there = stream_on(1);
    void *block = allocate(MIB, a);
    hold(there, &gate, block);
    CHECK(FreeAsync(block, there));
    CHECK(DeviceSynchronize());
    EXPECT(allocate(MIB, there) != block && allocate(MIB, a) != block);
    gate = 1;
    CHECK(StreamSynchronize(there));
    EXPECT(allocate(MIB, there) != block && allocate(MIB, a) == block);
}

static void reset(void) {
    Stream there = stream_on(1);
    void *elsewhere = pair(MIB, there);
    allocate(MIB, a), pair(3000 * MIB, a), pair(MIB, NULL);
    CHECK(DeviceReset());
    EXPECT(USED(0) + RESERVED(0) == 0 && allocate(MIB, there) == elsewhere);
    a = stream_on(0);
    CHECK(MemsetAsync(allocate(3000 * MIB, a), 1, MIB, a));
    CHECK(MemsetAsync(allocate(MIB, NULL), 1, MIB, NULL));
}

static void *churn(void *stream) {
    for (size_t size = 1;; size = size % 700 + 97) {
        void *block;
        if (GPU(MallocAsync)(&block, size * MIB, stream) || GPU(FreeAsync)(block, stream)) break;
    }
    return NULL;
}

// A child can do nothing on the GPU, but must not hang on a lock of the pool's.
static void forks(void) {
    void *block = allocate(MIB, a);
    pthread_t thread;
    pthread_create(&thread, NULL, churn, b);
    for (int round = 0, status; round < 50; round++) {
        if (fork() == 0) {
            alarm(10);
#ifndef __HIP_PLATFORM_AMD__
            EXPECT(cudaFreeAsync(block, a) && cudaMallocAsync(&block, MIB, a));
#endif
            _exit(0);
        }
        EXPECT(wait(&status) > 0 && status == 0);
    }
    CHECK(FreeAsync(block, a));
    _exit(0);
}

// The last request leaves blocks on their way back to the vendor.
static void exits_while_trimming(void) {
    void *blocks[300];
    for (int i = 0; i < 300; i++) blocks[i] = allocate(2 * MIB, a);
    for (int i = 0; i < 300; i++) CHECK(FreeAsync(blocks[i], a));
    CHECK(StreamSynchronize(a));
    hold(b, &gate, allocate(4, b));
    allocate(1000 * MIB, a);
    gate = 1;
    exit(0);
}

static void *kept_to_the_end;

static void free_at_exit(void) { GPU(FreeAsync)(kept_to_the_end, a); }

static void leave(int signal) {
    (void)signal;
    exit(0);
}

static void exits_from_a_handler(void) {
    kept_to_the_end = allocate(MIB, a);
    pair(MIB, a);
    atexit(free_at_exit);
    signal(SIGALRM, leave);
    ualarm(2000, 0);
    for (;;) pair(MIB, a);
}

#define SCENARIO(name) if (!strcmp(names[1], #name)) return name(), GPU(DeviceSynchronize)()

int main(int count, char **names) {
    EXPECT(count == 2);
    a = stream_on(0), b = stream_on(0);
    SCENARIO(steady);
    SCENARIO(own_stream_only);
    SCENARIO(hand_over);
    SCENARIO(beside_a_stuck_stream);
    SCENARIO(bounded);
    SCENARIO(gives_way);
    SCENARIO(fills_the_gpu);
    SCENARIO(figures);
    SCENARIO(freed_twice);
    SCENARIO(captured_free);
    SCENARIO(destroyed_stream);
    SCENARIO(per_thread);
    SCENARIO(each_null_stream);
    SCENARIO(freed_on_another_device);
    SCENARIO(reset);
    SCENARIO(forks);
    SCENARIO(exits_while_trimming);
    SCENARIO(exits_from_a_handler);
    errx(2, "no such scenario");
}
