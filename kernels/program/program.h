// A forward pass as a list of operations over buffers: described once, then run whole each step.
// src/sayso/_kernels.pyi says what each operation computes.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <tuple>

#include "program/arena.h"
#include "program/attend.h"
#include "program/linear.h"
#include "program/processor.h"
#include "program/recur.h"

namespace sayso {

template <class Item>
struct View {
    Item* data = nullptr;
    size_t size = 0;
};

using Vector = View<const float>;

struct Feed {
    std::vector<int32_t> tokens;
    int start;
    std::vector<int32_t> pages;
    int outputs;  // the last rows, whose logits or states are wanted
    bool states;
};

using Snapshots = std::vector<std::tuple<int, int>>;  // a row of the step, and a page

struct AttentionShape {
    int heads;
    int kv_heads;
    float scale;
    int window;
    std::optional<int> rotation;
    Vector query_norm;
    Vector key_norm;
    float epsilon;
};

class Program {
   public:
    Program(std::shared_ptr<Processor> processor, int max_rows, bool causal);

    int buffer(int width);
    int matrix(WeightType type, int outputs, int inputs, View<const uint8_t> source, bool quantize);

    void embed(int table, int out, float scale, bool by_position, bool accumulate);
    void normalize(int in, int out, Vector weight, Vector bias, float epsilon, bool centre,
                   bool accumulate);
    void project(int in, std::optional<int> out, int weight, Vector bias, Activation activation,
                 std::optional<int> factor, Vector factor_bias, std::optional<int> gate,
                 bool accumulate);
    void recur(Recurrent kind, const std::vector<int>& inputs, const std::vector<int>& outputs,
               Vector parameters);
    int rotation(Vector frequencies, float magnitude);
    void attend(int query, int key, int value, int out, const AttentionShape& shape);
    void keep_outputs(int buffer);
    void emit_states(int buffer);

    size_t page_bytes() const { return page_bytes_; }
    void allocate_pages(int count);
    void copy_page(int source, int target);
    void run(const std::vector<Feed>& feeds, View<float> logits, View<float> states,
             const Snapshots& snapshots);

   private:
    template <class Body>
    void append(Body body);
    Buffer& buffer_at(int id);
    Buffer& with_values(int id);
    const Matrix& matrix_at(int id) const;
    const float* keep(Vector vector, int size);
    void place(const Feed& feed, Step& step) const;

    std::shared_ptr<Processor> processor_;
    int max_rows_;
    bool causal_;
    Arena weights_, activations_, cache_;
    std::deque<Buffer> buffers_;
    std::vector<Matrix> matrices_;
    std::vector<int> rotated_;  // for each buffer, the dimensions that it rotates
    std::vector<std::unique_ptr<Operation>> operations_;
    Linear* last_linear_ = nullptr;
    AttentionScratch scratch_;
    int token_limit_ = INT32_MAX, position_limit_ = INT32_MAX;
    size_t logit_stride_ = 0, state_width_ = 0, page_bytes_ = 0;
    bool outputs_kept_ = false, has_attention_ = false;
    uint8_t* pages_ = nullptr;
    int page_count_ = 0;
};

}  // namespace sayso
