// Stores a step's keys and values, and divides its attention into tasks.
#pragma once

#include "program/step.h"

namespace sayso {

// Working memory that all layers use in turn.
struct AttentionScratch {
    std::vector<int16_t> query_codes;
    std::vector<float> query_scales;
    std::vector<SpanResult> results;
};

class Attend : public Operation {
   public:
    Attend(const Attention& attention, const Buffer& out, size_t page_offset,
           AttentionScratch& scratch)
        : attention_(attention), out_(out), page_offset_(page_offset), scratch_(scratch) {}

    void run(Step& step) override;

   private:
    void plan(const Step& step);
    void run_split(Step& step, int pieces);

    Attention attention_;
    const Buffer& out_;
    size_t page_offset_;
    AttentionScratch& scratch_;
    std::vector<int> order_;
    std::vector<AttentionTask> tasks_;
};

}  // namespace sayso
