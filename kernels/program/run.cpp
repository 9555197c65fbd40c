// Running a program. Every token, position and block is checked before any kernel sees it.
#include <cmath>

#include "program/program.h"
#include "program/require.h"

namespace sayso {

void Program::check_blocks(const BlockList& blocks, int64_t least) const {
    require(int64_t(blocks.size()) >= least, "a feed has too few blocks");
    for (const int32_t block : blocks)
        require(block >= 0 && block < cache_.size(), "no such block");
}

void Program::place(const Feed& feed, Step& step) const {
    const int64_t count = feed.tokens.size(), end = feed.start + count;
    require(count > 0 && step.rows() + count <= max_rows_, "a step has no rows, or too many");
    require(feed.start >= 0 && end <= position_limit_, "a position is out of range");
    for (const int outputs : {feed.outputs, feed.last_states})
        require(outputs >= 0 && outputs <= count, "a feed has more outputs than rows");
    const int logged = step.first_drafts.back();
    require(feed.drafts >= 0 && feed.drafts <= count &&
                (recurrences_.empty() || logged + feed.drafts <= kMaxDrafts),
            "a step has too many drafts");

    const CacheLayout& layout = cache_.layout();
    const int64_t pages = (end + kSpan - 1) / kSpan;
    require(feed.window_start >= 0 &&
                feed.window_start <= std::max(0, feed.start + 1 - layout.window) / kSpan,
            "a feed lacks the start of its window");
    check_blocks(feed.pages, pages * layout.blocks[kPages]);
    check_blocks(feed.window, (pages - feed.window_start) * layout.blocks[kWindow]);
    check_blocks(feed.state, layout.blocks[kState]);
    int done = 0;
    for (const auto& [after, blocks] : feed.checkpoints) {
        require(after > done && after <= count - feed.drafts, "a checkpoint is out of range");
        check_blocks(blocks, layout.blocks[kState]);
        done = after;
    }

    for (const int offset : feed.given)
        require(given_width_ && offset >= 0 && offset < count, "a given row is out of range");
    require(std::is_sorted(feed.given.begin(), feed.given.end()), "given rows must be in order");
    require(feed.coordinates.empty() || int64_t(feed.coordinates.size()) == count * kAxes,
            "each row needs three coordinates");

    int previous = -1;
    for (const auto& [adapter, scale] : feed.adapters) {
        require(adapter > previous && adapter < kMaxAdapters && std::isfinite(scale),
                "a feed's adapters must be in order, with finite scales");
        previous = adapter;
    }
    step.adapted.resize(std::max(int(step.adapted.size()), previous + 1));

    const int number = int(step.first_rows.size());
    step.first_rows.push_back(step.rows());
    step.first_drafts.push_back(logged + feed.drafts);
    const int logits = feed.states ? 0 : feed.outputs;
    const int states = std::max(feed.states ? feed.outputs : 0, feed.last_states);
    for (int i = 0; i < count; ++i) {
        const int token = feed.tokens[i];
        require(token >= 0 && token < token_limit_, "a token is outside the vocabulary");
        step.places.push_back({token,
                               feed.start + i,
                               int(end),
                               number,
                               {{feed.pages.data(), 0}, {feed.window.data(), feed.window_start}},
                               feed.second_segment > 0 && feed.start + i >= feed.second_segment});
        step.wanted.push_back(
            {i >= count - logits, feed.first_only ? i == 0 : i >= count - states});
    }
}

// Drops the other rows from the step and from every buffer.
void Program::retain_rows(Step& step, bool (*is_kept)(Wanted)) const {
    size_t kept = 0;
    for (size_t row = 0; row < step.places.size(); ++row) {
        if (!is_kept(step.wanted[row])) continue;
        for (size_t i = 0; kept < row && i < buffers_.size(); ++i) {
            const Rows& rows = buffers_[i].rows;
            const size_t values = rows.stride, blocks = values / kBlockSize;
            if (rows.values)
                std::copy_n(rows.values + row * values, values, rows.values + kept * values);
            if (rows.blocks)
                std::copy_n(rows.blocks + row * blocks, blocks, rows.blocks + kept * blocks);
        }
        step.places[kept] = step.places[row];
        step.wanted[kept++] = step.wanted[row];
    }
    step.places.resize(kept);
    step.wanted.resize(kept);
    step.group_by_adapter();
}

bool Program::run(std::vector<Feed> feeds, View<float> logits, View<float> states) {
    Step step{processor_->kernels, processor_->pool, cache_, feeds, logits.data, states.data};
    step.first_drafts.push_back(0);
    for (const Feed& feed : feeds) place(feed, step);
    step.group_by_adapter();
    size_t logit_rows = 0, state_rows = 0;
    for (const Wanted wanted : step.wanted) logit_rows += wanted.logits, state_rows += wanted.state;
    const auto fits = [](size_t rows, size_t width, size_t room) {
        return rows == 0 || (width > 0 && rows * width <= room);
    };
    require(fits(logit_rows, logit_stride_, logits.size), "there is no room for the logits");
    require(fits(state_rows, state_width_, states.size), "there is no room for the states");
    require(step.rows() * input_width_ <= states.size, "a row lacks its state");
    for (const Feed& feed : feeds)
        require(feed.given.empty() || step.rows() * given_width_ <= states.size,
                "a given row lacks its values");
    if (has_partial_logits_) std::fill_n(logits.data, logit_rows * logit_stride_, -INFINITY);

    Lease lease(*processor_, is_interrupted_, in_background_);
    step.lease = &lease;
    last_feeds_.clear();
    try {
        for (size_t i = 0; i < operations_.size(); ++i) {
            if (i == caching_operations_)
                retain_rows(step, [](Wanted wanted) { return wanted.logits || wanted.state; });
            if (step.rows() > 0) operations_[i]->run(step);
        }
    } catch (const Interrupted&) {
        return false;
    }
    last_feeds_ = std::move(feeds);
    return true;
}

void Program::select_logits(const std::vector<int>& units) {
    require(logit_stride_ && !units.empty(), "there are no logits to select");
    int previous = -1;
    for (const int unit : units) {
        require(unit > previous && size_t(unit) < logit_stride_ / kBlockSize,
                "units of logits must be in order, and within the vocabulary");
        previous = unit;
    }
    std::lock_guard turn(processor_->turn);
    unembedding_->select(units);
    has_partial_logits_ = true;
}

void Program::accept(int number, int drafts) {
    require(number >= 0 && size_t(number) < last_feeds_.size() && drafts >= 0 &&
                drafts <= last_feeds_[number].drafts,
            "the last step had no such drafts");
    int first = 0;
    for (int earlier = 0; earlier < number; ++earlier) first += last_feeds_[earlier].drafts;
    std::lock_guard turn(processor_->turn);
    for (size_t i = 0; drafts && i < recurrences_.size(); ++i)
        processor_->pool.run(recurrences_[i]->parts(), [&](int part) {
            recurrences_[i]->accept(processor_->kernels, cache_, last_feeds_[number].state, part,
                                    first, drafts);
        });
}

}  // namespace sayso
