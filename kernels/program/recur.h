// Runs a recurrence over each sequence in the step, in independent parts of its columns.
#pragma once

#include "program/step.h"

namespace sayso {

class Recur : public Operation {
   public:
    Recur(const Recurrence& recurrence, std::vector<const Buffer*> outputs, size_t page_offset)
        : recurrence_(recurrence), outputs_(std::move(outputs)), page_offset_(page_offset) {}

    void run(Step& step) override {
        for (size_t i = 0; i < outputs_.size(); ++i) recurrence_.outputs[i] = outputs_[i]->rows;
        recurrence_.state = step.cache + page_offset_;
        recurrence_.page_bytes = step.page_bytes;
        recurrence_.places = step.places.data();
        const std::vector<int>& starts = step.feed_starts;
        const int parts = recurrence_.inputs[0].stride / recurrence_.part_width;
        step.pool.run((int(starts.size()) - 1) * parts, [&](int task) {
            const int feed = task / parts;
            step.kernels.recur(recurrence_, starts[feed], starts[feed + 1], task % parts);
        });
    }

   private:
    Recurrence recurrence_;
    std::vector<const Buffer*> outputs_;
    size_t page_offset_;
};

}  // namespace sayso
