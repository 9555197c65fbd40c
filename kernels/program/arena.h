#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace sayso {

// Zeroed memory in huge pages, which costs nothing until it is touched and lives as long as the
// arena does.
class Arena {
   public:
    Arena() = default;
    Arena(const Arena&) = delete;
    Arena& operator=(const Arena&) = delete;
    ~Arena();

    template <class Item>
    Item* allocate(size_t count) {
        return reinterpret_cast<Item*>(allocate_bytes(count * sizeof(Item)));
    }

    size_t allocated() const { return allocated_; }

   private:
    struct Mapping {
        uint8_t* start;
        size_t size;
    };

    uint8_t* allocate_bytes(size_t size);

    std::vector<Mapping> mappings_;
    size_t used_ = 0, allocated_ = 0;
};

}  // namespace sayso
