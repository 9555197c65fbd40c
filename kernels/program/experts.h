// A mixture of experts. A step's rows are grouped by expert, so that each expert's weights are read
// once, and a row adds up its experts' results in the order of their numbers.
#pragma once

#include "program/step.h"

namespace sayso {

constexpr int kMaxExperts = 4096, kMaxExpertsUsed = 64;

struct Routing {
    int experts;
    int used;          // by each token
    bool renormalize;  // the chosen experts' weights add up to 1
    bool sigmoid;      // of each score, in place of the softmax of all
    int groups;
    int groups_used;                     // those whose best two experts are best
    const float* choice_bias = nullptr;  // counts in choosing an expert, but not in its weight
    const float* scales = nullptr;       // of each expert's weight, at the end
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

    static void choose(const float* merits, int count, int used, Choice* chosen);
    void keep_best_groups(float* merits) const;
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
