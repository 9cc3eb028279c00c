// Allocations: limited to what their agent has, and remembered after they are freed.
#pragma once

#include <sys/mman.h>

#include "machine.h"

// Pages cost nothing until they are written, so a test can fill a GPU larger than the host.
enum { UNBACKED = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE };

// Counts `size` bytes of `owner`'s memory as used. False if it has fewer left.
bool charge(Agent *owner, size_t size);

// Every access by simulated hardware goes through here. Dies, naming `who`, if the range has been
// freed or runs past its allocation. Memory that no pool handed out counts as pinned host memory.
void *touch(const char *who, uintptr_t address, size_t size);
