// LoRA: low-rank updates to a matrix, for the rows whose sequences ask for them. All rows still
// share the product with the matrix itself. A row adds its updates in the order of their adapters'
// numbers, whatever its neighbours use.
#pragma once

#include "program/step.h"

namespace sayso {

// scale x up x down is added to a matrix.
struct Update {
    int adapter;
    Matrix down;
    Matrix up;
    float scale;
};

// Those of the products of one round.
class Updates {
   public:
    // `is_up` is for the second matrix of a gated product.
    void add(const Update& update, const Buffer& in, int product, bool is_up);
    // Multiplies by each `down` that a row asks for, and returns whether there was any.
    bool narrow(Step& step);
    // Gives a task what the updates add to its unit. That lasts until this thread asks again.
    void widen(const Step& step, int product, ProductTask& task) const;

   private:
    struct Entry {
        int adapter;
        const Buffer* in;
        int product;
        bool is_up;
        Projection down, up;
    };
    struct Task {
        const Entry* entry;
        ProductTask part;
    };

    std::vector<Entry> entries_;
    std::vector<Entry*> in_use_;
    std::vector<Task> tasks_;
};

// For an embedding table, where `down` has a row for each token.
void add_to_embeddings(Step& step, const Update& update, const Rows& out);

}  // namespace sayso
