// Takes the steps that its arguments spell on a GPU's default pool, and prints each one's outcome.
//
//   a0:300@1   allocate 300 MiB into slot 0, on stream 1      f0@1     free slot 0 on stream 1
//   m0:300     the same with hipMalloc                        w@1      wait for stream 1
//   x0:300@1   the same from an exportable pool               d        wait for the device
//   b@1        keep stream 1 busy for a moment                t300     trim to 300 MiB
//   g@1        hold stream 1 until the step `o`               r300     set the release threshold
//   q@1        poll stream 1 until it is idle                 ?        print the free memory
//   e          leave an error pending                         l        take the last error
//
// Stream 0 is the null stream. A threshold with no number is the maximum.
#include <stdio.h>
#include <string.h>
#include <sys/time.h>

#include "either.h"

enum { SLOTS = 64, STREAMS = 3 };

static Stream streams[STREAMS];
static Pool pool, exportable;
static _Atomic uint32_t gate;
static uint32_t *scratch;
static struct {
    char *start;
    size_t size;
    Stream stream;
    char kind;
} slots[SLOTS];

static void dawdle(void *unused) {
    (void)unused;
    usleep(10000);
}

// Unlike a wait, this does not make the pool release anything.
static hipError_t settle(Stream stream) {
    hipError_t status;
    while ((status = hipStreamQuery(stream)) == hipErrorNotReady) usleep(100);
    return status;
}

static Pool exportable_pool(void) {
    hipMemPoolProps properties = {.allocType = hipMemAllocationTypePinned,
                                  .handleTypes = hipMemHandleTypePosixFileDescriptor,
                                  .location = {hipMemLocationTypeDevice, 0}};
    if (!exportable) CHECK(MemPoolCreate(&exportable, &properties));
    return exportable;
}

static hipError_t allocate(char kind, int slot, size_t size, Stream stream) {
    void *block = NULL;
    hipError_t status = kind == 'm'   ? hipMalloc(&block, size)
                        : kind == 'a' ? hipMallocAsync(&block, size, stream)
                                      : hipMallocFromPoolAsync(&block, size, exportable_pool(), stream);
    if (status) return status;
    slots[slot] = (typeof(*slots)){block, size, stream, kind};
    // The simulator stops the program if either end is not mapped when its stream gets there.
    CHECK(MemsetAsync(block, slot, 4, stream));
    CHECK(MemsetAsync((char *)block + size - 4, slot, 4, stream));
    return hipSuccess;
}

static hipError_t release(int slot, Stream stream) {
    typeof(*slots) block = slots[slot];
    slots[slot].start = NULL;
    if (!block.start) return hipSuccess;
    if (block.stream != stream || block.kind == 'm') CHECK(StreamSynchronize(block.stream));
    return block.kind == 'm' ? hipFree(block.start) : hipFreeAsync(block.start, stream);
}

static hipError_t take(const char *step) {
    const char *colon = strchr(step, ':'), *at = strchr(step, '@');
    uint64_t number = strtoull(step + 1, NULL, 10);
    size_t size = colon ? atof(colon + 1) * MIB : 0;
    Stream stream = streams[at ? atoi(at + 1) : 0];
    switch (*step) {
        case 'a':
        case 'm':
        case 'x': return allocate(*step, number, size, stream);
        case 'f': return release(number, stream);
        case 'w': return hipStreamSynchronize(stream);
        case 'q': return settle(stream);
        case 'd': return hipDeviceSynchronize();
        case 'b': return hipLaunchHostFunc(stream, dawdle, NULL);
        case 'g': return launch_wait_then_write(stream, &gate, scratch, 1);
        case 'o': gate = 1; return hipSuccess;
        case 't': return hipMemPoolTrimTo(pool, number * MIB);
        case 'r':
            number = step[1] ? number * MIB : UINT64_MAX;
            return hipMemPoolSetAttribute(pool, hipMemPoolAttrReleaseThreshold, &number);
        case 'e': return hipSetDevice(99) ? hipSuccess : hipErrorUnknown;
        case 'l': return hipGetLastError();
        case '?': printf("%zu MiB ", free_on(0) / MIB); return hipSuccess;
        default: errx(2, "no such step: %s", step);
    }
}

int main(int count, char **steps) {
    setlinebuf(stdout);
    CHECK(DeviceGetDefaultMemPool(&pool, 0));
    CHECK(HostMalloc((void **)&scratch, sizeof *scratch, 0));
    for (int i = 1; i < STREAMS; i++) streams[i] = stream_on(0);
    for (int i = 1; i < count; i++) {
        // In a heap that it has damaged, HIP 7.2 can go round a list for ever.
        setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_sec = 2}, NULL);
        printf("%s ", steps[i]);
        hipError_t status = take(steps[i]);
        puts(status ? hipGetErrorName(status) : "ok");
    }
    gate = 1;
    CHECK(DeviceSynchronize());
}
