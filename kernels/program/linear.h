// Products of one input with one or more matrices, shared out by units of outputs.
#pragma once

#include "program/step.h"

namespace sayso {

class Linear : public Operation {
   public:
    explicit Linear(const Buffer& input) : input_(input) {}

    // With no buffer, the result is the step's logits.
    void add(const Projection& projection, const Buffer* out);
    // Lets threads fetch the next product's weights while they finish this one.
    void precede(const Linear& next) { next_ = &next; }
    bool reads(const Buffer& buffer) const { return &buffer == &input_; }
    void run(Step& step) override;

   private:
    struct Unit {
        int projection;
        int index;
    };

    const uint8_t* weights_of(int unit) const;
    const uint8_t* weights_after(int task, int tasks, const Step& step) const;
    int slices(const Step& step) const;

    const Buffer& input_;
    std::vector<Projection> projections_;
    std::vector<const Buffer*> outputs_;
    std::vector<Unit> units_;
    const Linear* next_ = this;
};

}  // namespace sayso
