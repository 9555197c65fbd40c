#include "program/arena.h"

#include <sys/mman.h>

#include <algorithm>
#include <new>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(start, size) ((void)0)
#endif

namespace sayso {
namespace {

// The first is small, as an emulator pays for each page that has ever been mapped.
constexpr size_t kFirstMappingSize = size_t(4) << 20, kMappingSize = size_t(256) << 20;
constexpr size_t kLine = 64;

// A gap follows each allocation. The sanitizer's is wide enough to catch a row or a page too many.
#ifdef __SANITIZE_ADDRESS__
constexpr size_t kGap = size_t(256) << 10;
#else
constexpr size_t kGap = kLine;
#endif

}  // namespace

Arena::~Arena() {
    for (const Mapping& mapping : mappings_) {
        ASAN_UNPOISON_MEMORY_REGION(mapping.start, mapping.size);
        munmap(mapping.start, mapping.size);
    }
}

uint8_t* Arena::allocate_bytes(size_t size) {
    const size_t padded = (size + kLine - 1) / kLine * kLine + kGap;
    if (mappings_.empty() || used_ + padded > mappings_.back().size) {
        const size_t length =
            std::max(padded, mappings_.empty() ? kFirstMappingSize : kMappingSize);
        void* start = mmap(nullptr, length, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (start == MAP_FAILED) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
        madvise(start, length, MADV_HUGEPAGE);
#endif
        mappings_.push_back({static_cast<uint8_t*>(start), length});
        used_ = 0;
    }
    uint8_t* start = mappings_.back().start + used_;
    used_ += padded, allocated_ += size;
    ASAN_POISON_MEMORY_REGION(start + size, padded - size);
    return start;
}

}  // namespace sayso
