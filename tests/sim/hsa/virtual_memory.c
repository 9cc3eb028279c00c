// Reserved addresses with memory mapped into them piece by piece. HIP 7.2's pool is built on this.
#include <sys/mman.h>
#include <unistd.h>

#include "memory.h"
#include "pools.h"

// It is charged to its GPU until it has been both released and unmapped.
typedef struct Piece {
    Agent *owner;
    size_t size;
    char *address;  // null unless it is mapped
    bool released;
    struct Piece *next;
} Piece;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Piece *pieces;

// The caller holds the lock.
static void drop_unused_pieces(void) {
    for (Piece **link = &pieces, *piece; (piece = *link);) {
        if (piece->released && !piece->address) {
            piece->owner->memory_used -= piece->size;
            *link = piece->next;
            free(piece);
        } else {
            link = &piece->next;
        }
    }
}

hsa_status_t hsa_amd_vmem_address_reserve_align(void **reserved, size_t size, uint64_t wanted,
                                                uint64_t alignment, uint64_t flags) {
    if (alignment < GRANULE) alignment = GRANULE;
    void *start = mmap(NULL, size + alignment, PROT_NONE, UNBACKED, -1, 0);
    if (start == MAP_FAILED) return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
    *reserved = (void *)(((uintptr_t)start + alignment - 1) / alignment * alignment);
    return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_vmem_address_reserve(void **reserved, size_t size, uint64_t wanted,
                                          uint64_t flags) {
    return hsa_amd_vmem_address_reserve_align(reserved, size, wanted, GRANULE, flags);
}

// The addresses stay reserved, so that a stale pointer never lands in a newer allocation.
hsa_status_t hsa_amd_vmem_address_free(void *address, size_t size) { return HSA_STATUS_SUCCESS; }

hsa_status_t hsa_amd_vmem_handle_create(hsa_amd_memory_pool_t pool, size_t size,
                                        hsa_amd_memory_type_t type, uint64_t flags,
                                        hsa_amd_vmem_alloc_handle_t *handle) {
    // A real driver takes milliseconds, in which other threads run.
    const char *delay = getenv("SIM_HSA_PIECE_MICROSECONDS");
    if (delay) usleep(atoi(delay));

    Agent *owner = pool_of(pool).owner;
    if (!charge(owner, size)) return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
    Piece *piece = allocate(sizeof *piece);
    pthread_mutex_lock(&lock);
    *piece = (Piece){.owner = owner, .size = size, .next = pieces};
    pieces = piece;
    pthread_mutex_unlock(&lock);
    *handle = HANDLE(hsa_amd_vmem_alloc_handle_t, piece);
    return HSA_STATUS_SUCCESS;
}

// ROCr looks the handle up. HIP releases one that it failed to create, and so passes any bits.
hsa_status_t hsa_amd_vmem_handle_release(hsa_amd_vmem_alloc_handle_t handle) {
    pthread_mutex_lock(&lock);
    Piece *piece = pieces;
    while (piece && (uintptr_t)piece != handle.handle) piece = piece->next;
    hsa_status_t status = piece ? HSA_STATUS_SUCCESS : HSA_STATUS_ERROR_INVALID_ALLOCATION;
    if (piece) piece->released = true;
    drop_unused_pieces();
    pthread_mutex_unlock(&lock);
    return status;
}

// Nothing is reachable yet: that takes hsa_amd_vmem_set_access.
hsa_status_t hsa_amd_vmem_map(void *address, size_t size, size_t offset,
                              hsa_amd_vmem_alloc_handle_t handle, uint64_t flags) {
    Piece *piece = OBJECT(Piece, handle);
    pthread_mutex_lock(&lock);
    if (piece->address || offset || size != piece->size)
        die("mapping a piece twice, or in part, is not simulated");
    piece->address = address;
    pthread_mutex_unlock(&lock);
    return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_vmem_set_access(void *address, size_t size,
                                     const hsa_amd_memory_access_desc_t *grants, size_t count) {
    if (mprotect(address, size, PROT_READ | PROT_WRITE)) die("cannot open %p: %m", address);
    return HSA_STATUS_SUCCESS;
}

// Work that touches these addresses afterwards segfaults.
hsa_status_t hsa_amd_vmem_unmap(void *address, size_t size) {
    char *start = address;
    pthread_mutex_lock(&lock);
    if (mmap(start, size, PROT_NONE, UNBACKED | MAP_FIXED, -1, 0) == MAP_FAILED)
        die("cannot unmap %p: %m", address);
    for (Piece *piece = pieces; piece; piece = piece->next)
        if (piece->address >= start && piece->address < start + size) piece->address = NULL;
    drop_unused_pieces();
    pthread_mutex_unlock(&lock);
    return HSA_STATUS_SUCCESS;
}
