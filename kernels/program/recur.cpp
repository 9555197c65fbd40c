#include "program/recur.h"

#include <cstring>

namespace sayso {

float* Recur::part_in(const Cache& cache, const BlockList& state, int part) const {
    const Cache::Piece& piece = cache.piece(first_piece_ + part);
    return reinterpret_cast<float*>(cache.block(state[piece.block]) + piece.offset);
}

void Recur::log_drafts(const Step& step) const {
    for (size_t number = 0; number < step.feeds.size(); ++number) {
        const Feed& feed = step.feeds[number];
        const size_t row = step.first_rows[number] + feed.tokens.size() - feed.drafts;
        for (size_t i = 0; feed.drafts && i < inputs_.size(); ++i) {
            const size_t width = inputs_[i]->width;
            std::copy_n(inputs_[i]->rows.values + row * width, feed.drafts * width,
                        logs_[i]->rows.values + step.first_drafts[number] * width);
        }
    }
}

void Recur::advance(const Step& step, int number, int part) const {
    const Feed& feed = step.feeds[number];
    const size_t bytes = step.cache.piece(first_piece_).bytes;
    const int first = step.first_rows[number], count = int(feed.tokens.size());
    int done = 0;
    const auto run_to = [&](int end, float* state) {
        if (end > done) step.kernels.recur(recurrence_, part, state, first + done, first + end);
        done = end;
    };

    float* state = part_in(step.cache, feed.state, part);
    if (feed.start == 0) std::memset(state, 0, bytes);
    for (const auto& [after, blocks] : feed.checkpoints) {
        run_to(after, state);
        std::memmove(part_in(step.cache, blocks, part), state, bytes);
    }
    run_to(count - feed.drafts, state);
    if (feed.drafts) {
        alignas(64) float copy[kMaxPartState];
        std::memcpy(copy, state, bytes);
        run_to(count, copy);
    }
}

void Recur::run(Step& step) {
    replay_ = recurrence_;
    for (size_t i = 0; i < inputs_.size(); ++i) {
        recurrence_.inputs[i] = inputs_[i]->rows;
        replay_.inputs[i] = logs_[i]->rows;
    }
    for (size_t i = 0; i < outputs_.size(); ++i) {
        recurrence_.outputs[i] = outputs_[i]->rows;
        replay_.outputs[i] = {};
    }
    log_drafts(step);
    // By part first, so that every thread gets a share of one long prompt among short feeds.
    const int feeds = int(step.feeds.size());
    step.pool.run(parts() * feeds, [&](int task) { advance(step, task % feeds, task / feeds); });
}

void Recur::accept(const Kernels& kernels, const Cache& cache, const BlockList& state, int part,
                   int first, int count) const {
    kernels.recur(replay_, part, part_in(cache, state, part), first, first + count);
}

}  // namespace sayso
