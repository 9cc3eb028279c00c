// An allocator that CTranslate2 takes for one of its own.
#include <stddef.h>

namespace {

using Allocate = void *(*)(size_t size, int device);
using Free = void (*)(void *block, int device);

// The virtual functions are those of ctranslate2::Allocator, in its order. Deriving from that class
// would need libstdc++, for its pure virtual functions.
class Allocator final {
public:
    Allocator(Allocate allocate, Free free) : allocate_(allocate), free_(free) {}

    virtual ~Allocator() = default;
    virtual void *allocate(size_t size, int device) { return allocate_(size, device); }
    virtual void free(void *block, int device) { free_(block, device); }
    virtual void clear_cache() {}

    // The global operators are libstdc++'s.
    static void *operator new(size_t, void *place) { return place; }
    static void operator delete(void *) {}

private:
    const Allocate allocate_;
    const Free free_;
};

// A static object would be destroyed at exit, while CTranslate2's destructors still free blocks.
alignas(Allocator) char storage[sizeof(Allocator)];

} // namespace

extern "C" void *gpushim_new_ct2_allocator(Allocate allocate, Free free) {
    return new (storage) Allocator(allocate, free);
}
