// What the operations of a program share while they run.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "kernels.h"
#include "program/cache.h"
#include "program/lease.h"

namespace sayso {

constexpr int kMaxDrafts = 32;  // in one step of a model that has a state
constexpr int kMaxAdapters = 256;
constexpr int kAxes = 3;  // of a row's coordinates

constexpr int padded(int size) { return (size + kBlockSize - 1) / kBlockSize * kBlockSize; }

constexpr bool is_quantized(WeightType type) { return type > WeightType::BF16; }

// It gets memory once the program is whole, in the forms in which it is read.
struct Buffer {
    int width;
    int rows_per_token = 1;
    int further_rows = 0;
    bool has_values = false;
    bool has_blocks = false;
    int rotated = 0;  // dimensions, if it holds rotary angles
    Rows rows{nullptr, nullptr, width};
};

inline Rows rows_of(const Buffer* buffer) { return buffer ? buffer->rows : Rows{}; }

using BlockList = std::vector<int32_t>;

// The next tokens of one sequence. src/sayso/_kernels.pyi explains the fields.
struct Feed {
    std::vector<int32_t> tokens;
    int start;
    int outputs;
    bool states;
    int drafts;
    BlockList pages;
    BlockList window;
    int window_start;
    BlockList state;
    std::vector<std::pair<int, BlockList>> checkpoints;
    int last_states;
    std::vector<std::pair<int, float>> adapters;
    int second_segment;
    bool first_only;
    std::vector<int32_t> given;
    std::vector<int32_t> coordinates;
};

// The rows that use one adapter, in order, and its scale for each.
struct AdaptedRows {
    std::vector<int> rows;
    std::vector<float> scales;
};

struct Wanted {
    bool logits, state;
};

struct Step {
    const Kernels& kernels;
    Pool& pool;
    const Cache& cache;
    const std::vector<Feed>& feeds;
    float* logits;
    float* states;
    Lease* lease = nullptr;
    std::vector<Place> places{};  // one for each row that is still being computed
    std::vector<Wanted> wanted{};
    std::vector<int> first_rows{}, first_drafts{};  // of each feed
    std::vector<AdaptedRows> adapted{};             // by adapter, up to the last that a feed has
    std::vector<float> low_values{};                // what updates have narrowed to their rank
    std::vector<Block> low_blocks{};

    int rows() const { return int(places.size()); }

    const AdaptedRows* rows_with(size_t adapter) const {
        return adapter < adapted.size() && !adapted[adapter].rows.empty() ? &adapted[adapter]
                                                                          : nullptr;
    }

    void group_by_adapter() {
        if (adapted.empty()) return;
        adapted.assign(adapted.size(), {});
        for (int row = 0; row < rows(); ++row) {
            for (const auto& [adapter, scale] : feeds[places[row].feed].adapters) {
                adapted[adapter].rows.push_back(row);
                adapted[adapter].scales.push_back(scale);
            }
        }
    }

    // For work so light that a task should be several rows.
    template <class Body>
    void for_each_row(const Body& body) {
        const int batch = rows() > 64 ? 16 : 4;
        lease->run((rows() + batch - 1) / batch, [&](int task) {
            for (int row = task * batch; row < std::min(rows(), (task + 1) * batch); ++row)
                body(row);
        });
    }
};

class Operation {
   public:
    virtual ~Operation() = default;
    virtual void run(Step& step) = 0;
};

}  // namespace sayso
