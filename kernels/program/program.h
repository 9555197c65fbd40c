// A forward pass as a list of operations over buffers: described once, given its weights and
// memory, and then run whole each step. src/sayso/_kernels.pyi says what each operation computes.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <tuple>

#include "program/attend.h"
#include "program/experts.h"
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
using OptionalId = std::optional<int>;

// An adapter's number, those of its `down` and `up` matrices, and the scale of their product.
using UpdateIds = std::vector<std::tuple<int, int, int, float>>;

enum class Index { token, position, segment };

// scale * activation(weight x + bias) * (up x + up_bias)
struct Product {
    int weight;
    Vector bias;
    Activation activation = Activation::identity;
    OptionalId up = std::nullopt;
    Vector up_bias = {};
    float clamp = 0;
    float cap = 0;
    float scale = 1;
    int heads = 1;
    UpdateIds updates = {}, up_updates = {};
};

struct HeadSettings {
    OptionalId rotation;
    Vector norm;
    float epsilon;
};

struct ScoreSettings {
    float scale;
    bool causal;
    Vector sinks;
    float growth;
    int growth_period;
    bool bidirectional_in_given;
};

// Rows as a file stores them, which stay where they are for as long as `owner` lives.
struct StoredTable {
    WeightType type;
    View<const uint8_t> bytes;
    size_t rows;
    std::shared_ptr<void> owner;
};

class Program {
   public:
    Program(std::shared_ptr<Processor> processor, bool in_background)
        : processor_(std::move(processor)), in_background_(in_background) {}

    // describe.cpp
    int buffer(int width);
    int matrix(WeightType type, int outputs, int inputs);
    int borrow(const Program& owner, int matrix);
    void embed(int table, int out, float scale, Index by, bool accumulate,
               const UpdateIds& updates);
    void look_up(const StoredTable& table, int first_column, int out, float scale);
    void normalize(int in, int out, Vector weight, Vector bias, float epsilon, bool centre,
                   bool accumulate, int group, OptionalId gate, float scale);
    void clamp(int in, int out, float low, float high, Activation activation, OptionalId gate);
    void project(int in, OptionalId out, const Product& product, OptionalId gate, bool accumulate);
    void mix_experts(int in, int scores, int out, Routing routing, Vector choice_bias,
                     Vector scales, const Product& widen, const Product& narrow, bool accumulate);
    void receive_states(int out);
    void receive_rows(int out, float scale);
    void emit_states(int buffer);

    // describe_attention.cpp
    int rotation(Vector frequencies, float magnitude, const std::vector<int>& axes);
    int store_kv(int key, int value, int kv_heads, int window, const HeadSettings& heads,
                 Vector value_norm, bool latent, OptionalId overwrites);
    void attend(int query, OptionalId latent_query, int source, int out,
                const ScoreSettings& scores, const HeadSettings& heads, OptionalId gate);

    // describe_recurrence.cpp
    void recur(Recurrent kind, const std::vector<int>& inputs, const std::vector<int>& outputs,
               Vector parameters);
    void convolve(int in, int out, Vector parameters, Activation activation, OptionalId gate);
    void delta_rule(int in, int steps, int strengths, int out, Vector rates,
                    const std::vector<int32_t>& key_heads, int key_size);
    void mamba2(int in, int steps, int gate, int out, Vector parameters, int state_size);

    // memory.cpp
    void load(int matrix, int first_row, WeightType type, View<const uint8_t> source);
    size_t weight_bytes() const { return weights_.allocated() + vectors_.allocated(); }
    size_t scratch_bytes(int max_rows);
    CacheLayout cache_layout() { return cache_.arrange(); }
    void allocate(int max_rows, int blocks);
    const Cache& cache() const { return cache_; }
    void copy_blocks(const BlockList& sources, const BlockList& targets);

    // run.cpp
    bool run(std::vector<Feed> feeds, View<float> logits, View<float> states);
    void interrupt(bool wanted) { is_interrupted_ = wanted; }
    void select_logits(const std::vector<int>& units);
    void accept(int feed, int drafts);

   private:
    void append(std::function<void(Step&)> body);
    template <class Kind, class... Arguments>
    Kind& append(Arguments&&... arguments) {
        auto operation = std::make_unique<Kind>(std::forward<Arguments>(arguments)...);
        Kind& added = *operation;
        operations_.push_back(std::move(operation));
        return added;
    }
    void require_unfinished() const;
    Buffer& buffer_at(int id);
    Buffer& with_values(int id);
    const Buffer* with_values(OptionalId id) { return id ? &with_values(*id) : nullptr; }
    Matrix matrix_shape(WeightType type, int outputs, int inputs) const;
    const Matrix& matrix_at(int id) const;
    const float* keep(Vector vector, int size);
    std::vector<Update> updates_of(const UpdateIds& ids, int outputs) const;
    Projection projection(const Product& product, Buffer& in, bool accumulate);
    HeadOperands head_operands(const HeadSettings& settings, int size);
    void add_recurrence(Recurrence recurrence, const std::vector<int>& inputs,
                        const std::vector<int>& outputs);
    template <class Visit>
    void for_each_buffer(int max_rows, const Visit& visit);
    void check_blocks(const BlockList& blocks, int64_t least) const;
    void place(const Feed& feed, Step& step) const;
    void retain_rows(Step& step, bool (*is_kept)(Wanted)) const;

    std::shared_ptr<Processor> processor_;
    bool in_background_;
    Arena weights_, vectors_, activations_;  // apart, since only vectors are written in describing
    Cache cache_;
    std::deque<Buffer> buffers_, scratch_;  // those that Python numbers, and operations' own
    std::vector<Matrix> matrices_;
    std::vector<std::unique_ptr<Operation>> operations_;
    std::vector<const StoreKv*> kv_layers_;
    std::vector<const Recur*> recurrences_;
    Linear *last_linear_ = nullptr, *unembedding_ = nullptr;
    bool has_partial_logits_ = false;
    SplitScratch* split_scratch_ = nullptr;
    size_t caching_operations_ = 0;  // later ones need only the rows whose outputs are wanted
    int token_limit_ = INT32_MAX, position_limit_ = INT32_MAX, max_rows_ = 0;
    size_t logit_stride_ = 0, state_width_ = 0, input_width_ = 0, given_width_ = 0;
    std::vector<Feed> last_feeds_;
    std::atomic<bool> is_interrupted_{false};
};

}  // namespace sayso
