#include "program/cache.h"

#include <algorithm>
#include <set>

#include "program/require.h"

namespace sayso {

int Cache::declare(Kept kind, size_t bytes, int count, int window) {
    pieces_.insert(pieces_.end(), count, {kind, bytes, 0, 0});
    layout_.window = std::max(layout_.window, window);
    return int(pieces_.size()) - count;
}

void Cache::pack(size_t block_bytes) {
    layout_.block_bytes = block_bytes;
    layout_.blocks = {};
    std::array<size_t, 3> used{};
    for (Piece& piece : pieces_) {
        int& blocks = layout_.blocks[piece.kind];
        if (blocks == 0 || used[piece.kind] + piece.bytes > block_bytes)
            ++blocks, used[piece.kind] = 0;
        piece.block = blocks - 1, piece.offset = used[piece.kind];
        used[piece.kind] += piece.bytes;
    }
}

// A block holds a whole page, or a little more where that lets the other pieces fit better.
const CacheLayout& Cache::arrange() {
    std::array<size_t, 3> totals{};
    std::set<size_t> sizes;
    for (const Piece& piece : pieces_) totals[piece.kind] += piece.bytes, sizes.insert(piece.bytes);
    if (sizes.empty()) return layout_;
    const size_t page = totals[totals[kPages] ? kPages : totals[kWindow] ? kWindow : kState];
    const size_t least = std::max(page, *sizes.rbegin());
    const auto waste = [&](size_t block_bytes) {
        pack(block_bytes);
        double sum = 0;
        for (const Kept kind : {kPages, kWindow, kState})
            if (totals[kind]) sum += double(layout_.blocks[kind]) * block_bytes / totals[kind];
        return sum;
    };
    size_t best = least;
    for (const size_t size : sizes)
        if (const size_t whole = (least + size - 1) / size * size; waste(whole) < waste(best))
            best = whole;
    pack(best);
    return layout_;
}

void Cache::allocate(int blocks) {
    constexpr size_t kMaxCacheBytes = size_t(1) << 44;
    require(blocks > 0 && arrange().block_bytes <= kMaxCacheBytes / blocks,
            "the cache is empty or too large");
    memory_ = arena_.allocate<uint8_t>(layout_.block_bytes * blocks);
    size_ = blocks;
}

}  // namespace sayso
