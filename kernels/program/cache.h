// The memory in which sequences are kept: blocks of one size, so that one budget and one list of
// free blocks serve pages and states alike. Operations declare the pieces that they keep, and each
// kind's pieces are packed into as few blocks as will hold them.
#pragma once

#include <array>
#include <vector>

#include "program/arena.h"

namespace sayso {

// A page of the layers that keep every token, a page of those that keep a window, or a state.
enum Kept { kPages, kWindow, kState };

struct CacheLayout {
    size_t block_bytes = 0;
    std::array<int, 3> blocks{};  // in one of each kind
    int window = 0;               // the widest
};

class Cache {
   public:
    struct Piece {
        Kept kind;
        size_t bytes;
        int block;  // among those of its page or state
        size_t offset;
    };

    // Returns the number of the first piece.
    int declare(Kept kind, size_t bytes, int count, int window = 0);
    const CacheLayout& arrange();
    void allocate(int blocks);

    const CacheLayout& layout() const { return layout_; }
    const Piece& piece(int number) const { return pieces_[number]; }
    int size() const { return size_; }
    uint8_t* block(int number) const { return memory_ + number * layout_.block_bytes; }

   private:
    void pack(size_t block_bytes);

    std::vector<Piece> pieces_;
    CacheLayout layout_;
    Arena arena_;
    uint8_t* memory_ = nullptr;
    int size_ = 0;
};

}  // namespace sayso
