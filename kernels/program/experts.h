// A mixture of experts. A step's rows are grouped by expert, so that each expert's weights are read
// once, and a row adds up its experts' results in the order of their numbers.
#pragma once

#include "program/step.h"

namespace sayso {

constexpr int kMaxExpertsUsed = 64;

struct Routing {
    int experts;
    int used;          // by each token
    bool renormalize;  // the softmax is over the chosen experts alone
};

class Experts : public Operation {
   public:
    struct Operands {
        const Buffer* in;
        const Buffer* scores;
        const Buffer* inner;  // a row for each token and chosen expert
        const Buffer* out;
    };

    // The matrices stack the experts' rows.
    Experts(const Routing& routing, const Projection& widen, const Projection& narrow,
            const Operands& operands, bool accumulate)
        : routing_(routing),
          widen_(widen),
          narrow_(narrow),
          operands_(operands),
          accumulate_(accumulate) {}

    void run(Step& step) override;

   private:
    struct Choice {
        int expert;
        float weight;
    };
    struct Group {
        int expert;
        int first_row;
        int end_row;
    };

    void route(const float* scores, Choice* chosen) const;
    void group_by_expert();
    void widen(Step& step);
    void narrow(Step& step);

    Routing routing_;
    Projection widen_, narrow_;
    Operands operands_;
    bool accumulate_;
    std::vector<Choice> choices_;  // [token][used]
    std::vector<Group> groups_;
    std::vector<int> tokens_, next_rows_;
    std::vector<float> weights_;
};

}  // namespace sayso
