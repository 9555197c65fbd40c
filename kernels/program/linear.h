// Products that do not depend on each other, shared out by units of outputs.
#pragma once

#include "program/updates.h"

namespace sayso {

class Linear : public Operation {
   public:
    struct Operands {
        const Buffer* in;
        const Buffer* gate;  // optional
        const Buffer* out;   // with none, the result is the step's logits
    };

    bool is_independent_of(const Operands& other) const;
    void add(const Projection& projection, const Operands& operands);
    // Of the product that was added last.
    void adapt(const Update& update, bool is_up) {
        updates_.add(update, *operands_.back().in, int(operands_.size()) - 1, is_up);
    }
    // Of the first product, only these units are computed from now on.
    void select(const std::vector<int>& indexes);
    // Lets threads fetch the next product's weights while they finish this one.
    void precede(const Linear& next) { next_ = &next; }
    void run(Step& step) override;

   private:
    struct Unit {
        int projection;
        int index;
    };

    const uint8_t* weights_of(int unit) const;
    const uint8_t* weights_after(int task, int tasks, const Step& step) const;
    int slices(const Step& step) const;

    std::vector<Projection> projections_;
    std::vector<Operands> operands_;
    std::vector<Unit> units_;
    Updates updates_;
    const Linear* next_ = this;
};

}  // namespace sayso
