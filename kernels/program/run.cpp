// Running a program. Every token, position and page is checked before any kernel sees it.
#include <cstring>

#include "program/program.h"
#include "program/require.h"

namespace sayso {

void Program::allocate_pages(int count) {
    constexpr size_t kMaxCacheBytes = size_t(1) << 44;
    require(!pages_, "pages are allocated once");
    require(count > 0 && page_bytes_ <= kMaxCacheBytes / count, "the cache is empty or too large");
    pages_ = cache_.allocate<uint8_t>(page_bytes_ * count);
    page_count_ = count;
}

void Program::copy_page(int source, int target) {
    require(std::min(source, target) >= 0 && std::max(source, target) < page_count_,
            "no such page");
    if (source == target) return;
    constexpr size_t kPiece = 1 << 18;
    std::lock_guard turn(processor_->turn);
    processor_->pool.run(int((page_bytes_ + kPiece - 1) / kPiece), [&](int piece) {
        const size_t offset = piece * kPiece;
        std::memcpy(pages_ + target * page_bytes_ + offset, pages_ + source * page_bytes_ + offset,
                    std::min(kPiece, page_bytes_ - offset));
    });
}

void Program::place(const Feed& feed, Step& step) const {
    const int64_t count = feed.tokens.size(), end = feed.start + count;
    require(count > 0 && step.rows() + count <= max_rows_, "a step has no rows, or too many");
    require(feed.start >= 0 && end <= position_limit_, "a position is out of range");
    require(feed.outputs >= 0 && feed.outputs <= count, "a feed has more outputs than rows");
    const int64_t pages = has_attention_ ? (end + kSpan - 1) / kSpan : page_bytes_ > 0;
    require(int64_t(feed.pages.size()) >= pages, "a feed has too few pages");
    for (const int32_t page : feed.pages) require(page >= 0 && page < page_count_, "no such page");
    const Wanted output = feed.states ? Wanted::state : Wanted::logits;
    for (int i = 0; i < count; ++i) {
        const int token = feed.tokens[i], position = feed.start + i;
        require(token >= 0 && token < token_limit_, "a token is outside the vocabulary");
        step.places.push_back(
            {token, position, causal_ ? position + 1 : int(end), feed.pages.data(), -1});
        step.wanted.push_back(i < count - feed.outputs ? Wanted::nothing : output);
    }
    step.feed_starts.push_back(step.rows());
}

void Program::run(const std::vector<Feed>& feeds, View<float> logits, View<float> states,
                  const Snapshots& snapshots) {
    Step step{processor_->kernels, processor_->pool, {},          {}, pages_,
              page_bytes_,         logits.data,      states.data, {0}};
    for (const Feed& feed : feeds) place(feed, step);
    for (const auto& [row, page] : snapshots) {
        require(row >= 0 && row < step.rows() && page >= 0 && page < page_count_,
                "a snapshot is out of range");
        step.places[row].snapshot = page;
    }
    const auto fits = [&](Wanted kind, size_t width, size_t room) {
        const size_t rows = std::count(step.wanted.begin(), step.wanted.end(), kind);
        return rows == 0 || (width > 0 && rows * width <= room);
    };
    require(fits(Wanted::logits, logit_stride_, logits.size), "there is no room for the logits");
    require(fits(Wanted::state, state_width_, states.size), "there is no room for the states");

    std::lock_guard turn(processor_->turn);
    for (const auto& operation : operations_)
        if (step.rows() > 0) operation->run(step);
}

}  // namespace sayso
