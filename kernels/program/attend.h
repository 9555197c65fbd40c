// Storing a step's keys and values, and dividing its attention into tasks.
#pragma once

#include "program/step.h"

namespace sayso {

// Room for attention whose spans are divided between threads. All layers use it in turn.
struct SplitScratch {
    static constexpr int kResults = 4096, kQueries = kResults / 4;

    SpanResult results[kResults];
    Merged merged[kQueries];
};

// How to normalize and rotate heads, from buffers that have no memory yet.
struct HeadOperands {
    Norm norm;
    const Buffer* rotation;

    HeadTransform transform() const {
        return {norm, rotation ? rotation->rotated : 0, rows_of(rotation)};
    }
};

class StoreKv : public Operation {
   public:
    StoreKv(const KvLayer& layer, int piece, const HeadOperands& heads,
            const HeadOperands& value_heads, const Buffer& key, const Buffer& value)
        : layer_(layer),
          piece_(piece),
          heads_(heads),
          value_heads_(value_heads),
          key_(key),
          value_(value) {}

    const KvLayer& shape() const { return layer_; }
    int piece() const { return piece_; }
    KvLayer located(const Step& step) const;
    void run(Step& step) override;

   private:
    KvLayer layer_;
    int piece_;
    HeadOperands heads_, value_heads_;
    const Buffer &key_, &value_;
};

class Attend : public Operation {
   public:
    struct Operands {
        const StoreKv* source;
        HeadOperands heads;
        const Buffer* query;
        const Buffer* latent_query;  // only for a latent layer
        const Buffer* gate;          // optional
        const Buffer* out;
    };

    Attend(const Attention& attention, const Operands& operands, SplitScratch* scratch,
           bool bidirectional_in_given)
        : attention_(attention),
          operands_(operands),
          scratch_(scratch),
          bidirectional_in_given_(bidirectional_in_given) {}

    void run(Step& step) override;

   private:
    void bound_rows(const Step& step);
    void plan(const Step& step);
    void run_split(Step& step, int spans);

    Attention attention_;
    Operands operands_;
    SplitScratch* scratch_;
    bool bidirectional_in_given_;
    std::vector<Place> bounded_;
    std::vector<int> order_;
    std::vector<AttentionTask> tasks_, pieces_;
    std::vector<MergeTask> merges_;
};

}  // namespace sayso
