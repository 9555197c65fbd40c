// What the operations of a program share while they run.
#pragma once

#include <algorithm>
#include <vector>

#include "kernels.h"
#include "program/pool.h"

namespace sayso {

struct Buffer {
    int width;
    Rows rows;
};

enum class Wanted : uint8_t { nothing, logits, state };

struct Step {
    const Kernels& kernels;
    Pool& pool;
    std::vector<Place> places;  // one for each row that is still being computed
    std::vector<Wanted> wanted;
    uint8_t* cache;
    size_t page_bytes;
    float* logits;
    float* states;
    std::vector<int> feed_starts;  // and, last, the number of rows

    int rows() const { return int(places.size()); }

    // For work so light that a task should be several rows.
    template <class Body>
    void for_each_row(const Body& body) {
        const int batch = rows() > 64 ? 16 : 4;
        pool.run((rows() + batch - 1) / batch, [&](int task) {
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
