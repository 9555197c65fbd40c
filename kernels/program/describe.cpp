// Building a program. Every shape is checked here, once, so that the kernels need not. A call
// checks before it changes anything, so one that is refused leaves a program that is safe to run.
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "program/codebooks.h"
#include "program/program.h"
#include "program/require.h"

namespace sayso {
namespace {

constexpr int kMaxWidth = 1 << 20;

struct Call : Operation {
    explicit Call(std::function<void(Step&)> body) : body(std::move(body)) {}
    void run(Step& step) override { body(step); }
    std::function<void(Step&)> body;
};

}  // namespace

void Program::append(std::function<void(Step&)> body) { append<Call>(std::move(body)); }

void Program::require_unfinished() const {
    require(!max_rows_, "a program cannot change once it has its memory");
}

Buffer& Program::buffer_at(int id) {
    require_unfinished();
    require(id >= 0 && size_t(id) < buffers_.size(), "no such buffer");
    return buffers_[id];
}

Buffer& Program::with_values(int id) {
    Buffer& buffer = buffer_at(id);
    buffer.has_values = true;
    return buffer;
}

const Matrix& Program::matrix_at(int id) const {
    require(id >= 0 && size_t(id) < matrices_.size(), "no such matrix");
    return matrices_[id];
}

const float* Program::keep(Vector vector, int size) {
    if (!vector.data) return nullptr;
    require(vector.size == size_t(size), "a vector's length does not match its buffer");
    float* copy = vectors_.allocate<float>(padded(size));
    std::memcpy(copy, vector.data, size * sizeof(float));
    return copy;
}

int Program::buffer(int width) {
    require_unfinished();
    require(width > 0 && width <= kMaxWidth && width % kBlockSize == 0,
            "a layer's width must be a multiple of 32");
    buffers_.push_back({width});
    return int(buffers_.size()) - 1;
}

Matrix Program::matrix_shape(WeightType type, int outputs, int inputs) const {
    const TypeLayout layout = processor_->kernels.layout(type);
    require(outputs > 0 && outputs <= 1 << 24 && inputs > 0 && inputs <= kMaxWidth,
            "a matrix is empty or too large");
    require(inputs % kBlockSize == 0 && inputs % layout.group == 0,
            "a matrix's rows must be whole blocks");
    const size_t unit_bytes = size_t(inputs / layout.group) * layout.packed_bytes * kBlockSize;
    return {nullptr, unit_bytes, type, outputs, inputs, codebook_of(type)};
}

int Program::matrix(WeightType type, int outputs, int inputs) {
    Matrix matrix = matrix_shape(type, outputs, inputs);
    matrix.panels = weights_.allocate<uint8_t>(matrix.unit_bytes * (padded(outputs) / kBlockSize));
    matrices_.push_back(matrix);
    return int(matrices_.size()) - 1;
}

int Program::borrow(const Program& owner, int matrix) {
    require(&owner.processor_->kernels == &processor_->kernels,
            "a matrix is packed for one instruction set");
    matrices_.push_back(Matrix(owner.matrix_at(matrix)));
    return int(matrices_.size()) - 1;
}

std::vector<Update> Program::updates_of(const UpdateIds& ids, int outputs) const {
    std::vector<Update> updates;
    for (const auto& [adapter, down, up, scale] : ids) {
        require(adapter > (updates.empty() ? -1 : updates.back().adapter) && adapter < kMaxAdapters,
                "updates must be in the order of their adapters");
        require(matrix_at(up).outputs == outputs, "an update does not match its matrix");
        updates.push_back({adapter, matrix_at(down), matrix_at(up), scale});
    }
    return updates;
}

void Program::embed(int table_id, int out_id, float scale, Index by, bool accumulate,
                    const UpdateIds& update_ids) {
    const Matrix table = matrix_at(table_id);
    const Buffer& out = accumulate || !update_ids.empty() ? with_values(out_id) : buffer_at(out_id);
    require(table.inputs == out.width, "an embedding table does not match its buffer");
    std::vector<Update> updates = updates_of(update_ids, table.inputs);
    for (Update& update : updates) {
        require(by == Index::token && update.down.outputs == table.outputs &&
                    update.down.inputs == update.up.inputs,
                "an update does not match its table of tokens");
        update.scale *= scale;
    }
    if (by == Index::token) token_limit_ = std::min(token_limit_, table.outputs);
    if (by == Index::position) position_limit_ = std::min(position_limit_, table.outputs);
    require(by != Index::segment || table.outputs == 2, "a table of segments has two rows");
    int Place::* const index = by == Index::token      ? &Place::token
                               : by == Index::position ? &Place::position
                                                       : &Place::segment;
    append([=, &out](Step& step) {
        step.for_each_row([&](int row) {
            step.kernels.embed(table, step.places[row].*index, scale, accumulate, out.rows, row);
        });
        for (const Update& update : updates) add_to_embeddings(step, update, out.rows);
    });
}

// A row is packed by itself and read back, which serves every type with no code of its own.
void Program::look_up(const StoredTable& table, int first_column, int out_id, float scale) {
    const Buffer& out = with_values(out_id);
    const Matrix shape = matrix_shape(table.type, 1, out.width);
    const TypeLayout layout = processor_->kernels.layout(table.type);
    const auto bytes_in = [&](size_t columns) {
        return columns / layout.group * layout.source_bytes;
    };
    require(table.rows > 0 && table.rows <= INT32_MAX, "a table is empty or too large");
    const size_t row_bytes = table.bytes.size / table.rows, offset = bytes_in(first_column);
    require(first_column >= 0 && first_column % layout.group == 0 &&
                offset + bytes_in(out.width) <= row_bytes,
            "the columns of a table must be whole blocks within its rows");
    token_limit_ = std::min(token_limit_, int(table.rows));
    // Or the system would read far around each row that it has to fetch from the disk.
    const uintptr_t start = uintptr_t(table.bytes.data), before = start % getpagesize();
    madvise(reinterpret_cast<void*>(start - before), before + table.bytes.size, MADV_RANDOM);
    append([=, &out](Step& step) {
        step.for_each_row([&](int row) {
            thread_local std::vector<uint8_t> panels;
            panels.resize(std::max(panels.size(), shape.unit_bytes));
            Matrix alone = shape;
            alone.panels = panels.data();
            const uint8_t* stored = table.bytes.data + step.places[row].token * row_bytes;
            step.kernels.pack_row(alone, 0, stored + offset);
            step.kernels.embed(alone, 0, scale, true, out.rows, row);
        });
    });
}

void Program::normalize(int in_id, int out_id, Vector weight, Vector bias, float epsilon,
                        bool centre, bool accumulate, int group, OptionalId gate_id, float scale) {
    const Buffer &in = with_values(in_id),
                 &out = accumulate ? with_values(out_id) : buffer_at(out_id);
    const Buffer* gate = with_values(gate_id);
    require(in.width == out.width && (!gate || gate->width == in.width) && weight.data,
            "a norm needs weights and equal buffers");
    group = group ? group : in.width;
    require(group > 0 && group % kBlockSize == 0 && in.width % group == 0,
            "a norm's groups must be multiples of 32");
    Norm norm{keep(weight, in.width),
              keep(bias, in.width),
              epsilon,
              centre,
              accumulate,
              group,
              {},
              scale};
    append([norm, gate, &in, &out](Step& step) mutable {
        norm.gate = rows_of(gate);
        step.for_each_row([&](int row) { step.kernels.normalize(norm, in.rows, out.rows, row); });
    });
}

void Program::clamp(int in_id, int out_id, float low, float high, Activation activation,
                    OptionalId gate_id) {
    const Buffer &in = with_values(in_id), &out = buffer_at(out_id);
    const Buffer* gate = with_values(gate_id);
    require(in.width == out.width && (!gate || gate->width == in.width) && low <= high,
            "a clamp needs equal buffers, and bounds that are in order");
    append([=, &in, &out](Step& step) {
        const Clamp bounds{low, high, activation, rows_of(gate)};
        step.for_each_row([&](int row) { step.kernels.clamp(bounds, in.rows, out.rows, row); });
    });
}

Projection Program::projection(const Product& product, Buffer& in, bool accumulate) {
    Projection p{};
    p.weight = matrix_at(product.weight), p.up = product.up ? matrix_at(*product.up) : p.up;
    require(int64_t(p.weight.inputs) * product.heads == in.width,
            "a matrix does not match its buffers");
    require(product.heads == 1 || p.weight.outputs % (kBlockSize * product.heads) == 0,
            "each head of a product must have a multiple of 32 outputs");
    require(product.up || product.clamp == 0, "only a gated product can be clamped");
    require(!product.up || (p.up.inputs == p.weight.inputs && p.up.outputs == p.weight.outputs),
            "the two matrices of a gated product differ in shape");
    p.bias = keep(product.bias, p.weight.outputs);
    p.up_bias = keep(product.up_bias, p.weight.outputs);
    p.activation = product.activation, p.accumulate = accumulate;
    p.clamp = product.clamp, p.cap = product.cap, p.scale = product.scale;
    p.head_outputs = product.heads > 1 ? p.weight.outputs / product.heads : 0;
    for (const Matrix& matrix : {p.weight, p.up})
        if (matrix.panels) (is_quantized(matrix.type) ? in.has_blocks : in.has_values) = true;
    return p;
}

void Program::project(int in_id, OptionalId out_id, const Product& product, OptionalId gate_id,
                      bool accumulate) {
    Buffer& in = buffer_at(in_id);
    const Buffer* out = !out_id      ? nullptr
                        : accumulate ? &with_values(*out_id)
                                     : &buffer_at(*out_id);
    const int outputs = padded(matrix_at(product.weight).outputs);
    require((!out || outputs == out->width) && out != &in, "a matrix does not match its buffers");
    require(out || (state_width_ && !logit_stride_), "logits come once, after the states");
    const Buffer* gate = with_values(gate_id);
    require(!gate || (out && out->width % gate->width == 0), "a gate does not match its product");
    require(product.up || product.up_updates.empty(), "an update has no matrix");
    const int rows = matrix_at(product.weight).outputs;
    const std::vector<Update> updates[] = {updates_of(product.updates, rows),
                                           updates_of(product.up_updates, rows)};
    for (const bool is_up : {false, true})
        for (const Update& update : updates[is_up])
            require(product.heads == 1 && update.down.inputs == in.width &&
                        update.down.outputs == update.up.inputs,
                    "an update does not match its product");
    const Projection added = projection(product, in, accumulate);
    if (!out) logit_stride_ = outputs;

    // Neighbouring products run as one round of tasks where they can.
    const Linear::Operands operands{&in, gate, out};
    if (!out || !last_linear_ || operations_.back().get() != last_linear_ ||
        !last_linear_->is_independent_of(operands)) {
        Linear& linear = append<Linear>();
        if (last_linear_) last_linear_->precede(linear);
        last_linear_ = &linear;
    }
    last_linear_->add(added, operands);
    for (const bool is_up : {false, true}) {
        for (const Update& update : updates[is_up]) {
            (is_quantized(update.down.type) ? in.has_blocks : in.has_values) = true;
            last_linear_->adapt(update, is_up);
        }
    }
    if (!out) unembedding_ = last_linear_;
}

void Program::mix_experts(int in_id, int scores_id, int out_id, Routing routing, Vector choice_bias,
                          Vector scales, const Product& widen, const Product& narrow,
                          bool accumulate) {
    Buffer& in = buffer_at(in_id);
    const Buffer &scores = with_values(scores_id), &out = with_values(out_id);
    require(routing.used > 0 && routing.used <= std::min(routing.experts, kMaxExpertsUsed) &&
                routing.experts <= std::min(scores.width, kMaxExperts),
            "a token must use from 1 to 64 of at most 4096 experts");
    const int groups = routing.groups;
    require(routing.groups_used > 0 && routing.groups_used <= groups && groups <= kMaxExpertsUsed &&
                routing.experts % groups == 0 && (groups == 1 || routing.experts / groups >= 2) &&
                routing.experts / groups * routing.groups_used >= routing.used,
            "the groups of experts must be equal, at most 64, and hold enough for a token");
    routing.choice_bias = keep(choice_bias, routing.experts);
    routing.scales = keep(scales, routing.experts);
    const int width = matrix_at(narrow.weight).inputs;
    require(matrix_at(widen.weight).outputs == int64_t(width) * routing.experts &&
                matrix_at(narrow.weight).outputs == int64_t(out.width) * routing.experts,
            "the experts do not match their buffers");
    // Layers of one shape take turns in one buffer.
    const auto fits = [&](const Buffer& buffer) {
        return buffer.width == width && buffer.rows_per_token == routing.used;
    };
    const auto found = std::find_if(scratch_.begin(), scratch_.end(), fits);
    Buffer& inner =
        found != scratch_.end() ? *found : scratch_.emplace_back(Buffer{width, routing.used});
    append<Experts>(routing, projection(widen, in, false), projection(narrow, inner, true),
                    Experts::Operands{&in, &scores, &inner, &out}, accumulate);
}

void Program::receive_states(int out_id) {
    const Buffer& out = with_values(out_id);
    require(operations_.empty(), "states are received first");
    input_width_ = out.width;
    append([&out](Step& step) {
        std::copy_n(step.states, size_t(step.rows()) * out.width, out.rows.values);
    });
}

void Program::receive_rows(int out_id, float scale) {
    const Buffer& out = with_values(out_id);
    require(kv_layers_.empty() && recurrences_.empty() && !state_width_ &&
                (!given_width_ || given_width_ == size_t(out.width)),
            "rows are received at one width, before anything is kept");
    given_width_ = out.width;
    caching_operations_ = operations_.size() + 1;  // so that no row has moved yet
    append([&out, scale](Step& step) {
        for (size_t feed = 0; feed < step.feeds.size(); ++feed) {
            for (const int offset : step.feeds[feed].given) {
                const size_t first = size_t(step.first_rows[feed] + offset) * out.width;
                for (size_t i = first; i < first + out.width; ++i)
                    out.rows.values[i] = step.states[i] * scale;
            }
        }
    });
}

void Program::emit_states(int id) {
    const Buffer& buffer = with_values(id);
    require(!state_width_, "states are emitted once");
    state_width_ = buffer.width;
    append([this, &buffer](Step& step) {
        float* next = step.states;
        for (size_t row = 0; row < step.wanted.size(); ++row)
            if (step.wanted[row].state)
                next = std::copy_n(buffer.rows.values + row * buffer.width, buffer.width, next);
        retain_rows(step, [](Wanted wanted) { return wanted.logits; });
    });
}

}  // namespace sayso
