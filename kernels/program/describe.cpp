// Building a program. Every shape is checked here, once, so that the kernels need not. A call
// checks before it changes anything, so one that is refused leaves a program that is safe to run.
#include <cmath>
#include <cstring>

#include "program/program.h"
#include "program/require.h"

namespace sayso {
namespace {

constexpr int kMaxWidth = 1 << 20;
constexpr int kMaxAttendedPositions = 1 << 30;  // so that the end of a span fits an int

int padded(int size) { return (size + kBlockSize - 1) / kBlockSize * kBlockSize; }

bool is_quantized(WeightType type) { return type > WeightType::BF16; }

// Drops the rows that fail a test from the step and from the one buffer that is still to be read.
template <class Test>
void retain_rows(Step& step, const Rows& rows, const Test& test) {
    const size_t blocks = rows.stride / kBlockSize;
    size_t kept = 0;
    for (size_t row = 0; row < step.places.size(); ++row) {
        if (!test(step.wanted[row])) continue;
        if (rows.values)
            std::memmove(rows.values + kept * rows.stride, rows.values + row * rows.stride,
                         rows.stride * sizeof(float));
        if (rows.blocks)
            std::memmove(rows.blocks + kept * blocks, rows.blocks + row * blocks,
                         blocks * sizeof(Block));
        step.places[kept] = step.places[row];
        step.wanted[kept++] = step.wanted[row];
    }
    step.places.resize(kept);
    step.wanted.resize(kept);
}

}  // namespace

Program::Program(std::shared_ptr<Processor> processor, int max_rows, bool causal)
    : processor_(std::move(processor)), max_rows_(max_rows), causal_(causal) {
    require(max_rows > 0 && max_rows <= 1 << 16, "a step must have from 1 to 65536 rows");
}

template <class Body>
void Program::append(Body body) {
    struct Simple : Operation {
        explicit Simple(Body body) : body(std::move(body)) {}
        void run(Step& step) override { body(step); }
        Body body;
    };
    operations_.push_back(std::make_unique<Simple>(std::move(body)));
}

Buffer& Program::buffer_at(int id) {
    require(id >= 0 && size_t(id) < buffers_.size(), "no such buffer");
    return buffers_[id];
}

Buffer& Program::with_values(int id) {
    Buffer& buffer = buffer_at(id);
    if (!buffer.rows.values)
        buffer.rows.values = activations_.allocate<float>(size_t(max_rows_) * buffer.width);
    return buffer;
}

const Matrix& Program::matrix_at(int id) const {
    require(id >= 0 && size_t(id) < matrices_.size(), "no such matrix");
    return matrices_[id];
}

const float* Program::keep(Vector vector, int size) {
    if (!vector.data) return nullptr;
    require(vector.size == size_t(size), "a vector's length does not match its buffer");
    float* copy = weights_.allocate<float>(padded(size));
    std::memcpy(copy, vector.data, size * sizeof(float));
    return copy;
}

int Program::buffer(int width) {
    require(width > 0 && width <= kMaxWidth && width % kBlockSize == 0,
            "a layer's width must be a multiple of 32");
    buffers_.push_back({width, {nullptr, nullptr, width}});
    rotated_.push_back(0);
    return int(buffers_.size()) - 1;
}

int Program::matrix(WeightType type, int outputs, int inputs, View<const uint8_t> source,
                    bool quantize) {
    const Kernels& kernels = processor_->kernels;
    const TypeLayout stored = kernels.layout(type);
    require(outputs > 0 && outputs <= 1 << 24 && inputs > 0 && inputs <= kMaxWidth,
            "a matrix is empty or too large");
    require(inputs % kBlockSize == 0 && inputs % stored.group == 0,
            "a matrix's rows must be whole blocks");
    const size_t row_bytes = size_t(inputs / stored.group) * stored.source_bytes;
    require(source.size == row_bytes * outputs, "a matrix's data does not match its shape");

    quantize = quantize && !is_quantized(type);
    Matrix matrix{nullptr, 0, quantize ? WeightType::Q8_0 : type, outputs, inputs};
    const TypeLayout packed = kernels.layout(matrix.type);
    const int units = padded(outputs) / kBlockSize;
    matrix.unit_bytes = size_t(inputs / packed.group) * packed.packed_bytes * kBlockSize;
    matrix.panels = weights_.allocate<uint8_t>(matrix.unit_bytes * units);

    std::lock_guard turn(processor_->turn);
    processor_->pool.run(units, [&](int unit) {
        std::vector<uint8_t> q8_0(quantize ? size_t(inputs / packed.group) * packed.source_bytes
                                           : 0);
        for (int row = unit * kBlockSize; row < std::min(outputs, (unit + 1) * kBlockSize); ++row) {
            const uint8_t* bytes = source.data + row * row_bytes;
            if (quantize) kernels.quantize_weights(type, bytes, inputs, q8_0.data());
            kernels.pack_row(matrix, row, quantize ? q8_0.data() : bytes);
        }
    });
    matrices_.push_back(matrix);
    return int(matrices_.size()) - 1;
}

void Program::embed(int table_id, int out_id, float scale, bool by_position, bool accumulate) {
    const Matrix table = matrix_at(table_id);
    const Buffer& out = accumulate ? with_values(out_id) : buffer_at(out_id);
    require(table.inputs == out.width, "an embedding table does not match its buffer");
    int& limit = by_position ? position_limit_ : token_limit_;
    limit = std::min(limit, table.outputs);
    append([=, &out](Step& step) {
        step.for_each_row([&](int row) {
            const int index = by_position ? step.places[row].position : step.places[row].token;
            step.kernels.embed(table, index, scale, accumulate, out.rows, row);
        });
    });
}

void Program::normalize(int in_id, int out_id, Vector weight, Vector bias, float epsilon,
                        bool centre, bool accumulate) {
    const Buffer &in = with_values(in_id),
                 &out = accumulate ? with_values(out_id) : buffer_at(out_id);
    require(in.width == out.width && weight.data, "a norm needs weights and two equal buffers");
    const Norm norm{keep(weight, in.width), keep(bias, in.width), epsilon, centre, accumulate};
    append([norm, &in, &out](Step& step) {
        step.for_each_row([&](int row) { step.kernels.normalize(norm, in.rows, out.rows, row); });
    });
}

void Program::project(int in_id, std::optional<int> out_id, int weight_id, Vector bias,
                      Activation activation, std::optional<int> factor_id, Vector factor_bias,
                      std::optional<int> gate_id, bool accumulate) {
    Buffer& in = buffer_at(in_id);
    const Buffer* out = out_id ? &buffer_at(*out_id) : nullptr;
    const Matrix weight = matrix_at(weight_id),
                 factor = factor_id ? matrix_at(*factor_id) : Matrix{};
    require(weight.inputs == in.width && (!out || weight.outputs == out->width) && out != &in,
            "a matrix does not match its buffers");
    require(!factor_id || (factor.inputs == weight.inputs && factor.outputs == weight.outputs),
            "the two matrices of a gated product differ in shape");
    require(out || (state_width_ && !logit_stride_), "logits come once, after the states");
    const Buffer* gate = gate_id ? &with_values(*gate_id) : nullptr;
    require(!gate || (out && gate->width == out->width), "a gate does not match its product");
    const float *kept_bias = keep(bias, weight.outputs),
                *kept_factor_bias = keep(factor_bias, weight.outputs);

    if (!out) logit_stride_ = padded(weight.outputs);
    if (out_id && accumulate) with_values(*out_id);
    if (!is_quantized(weight.type) || (factor_id && !is_quantized(factor.type))) with_values(in_id);
    if (!in.rows.blocks && (is_quantized(weight.type) || is_quantized(factor.type)))
        in.rows.blocks = activations_.allocate<Block>(size_t(max_rows_) * in.width / kBlockSize);

    // Neighbouring products run as one round of tasks where they can.
    const Linear::Operands operands{&in, gate, out};
    if (!last_linear_ || operations_.back().get() != last_linear_ ||
        !last_linear_->is_independent_of(operands)) {
        auto linear = std::make_unique<Linear>();
        if (last_linear_) last_linear_->precede(*linear);
        last_linear_ = linear.get();
        operations_.push_back(std::move(linear));
    }
    last_linear_->add(
        {weight, factor, kept_bias, kept_factor_bias, activation, accumulate, Rows{}, Rows{}},
        operands);
}

void Program::recur(Recurrent kind, const std::vector<int>& input_ids,
                    const std::vector<int>& output_ids, Vector parameters) {
    const int inputs = int(input_ids.size()), outputs = int(output_ids.size());
    require(!pages_ && !outputs_kept_ && !has_attention_, "a recurrence is out of place");
    require(kind == Recurrent::shift  ? inputs == 1 && outputs >= 1 && outputs <= kMaxOperands
            : kind == Recurrent::wkv4 ? inputs == 3 && outputs == 1
                                      : (inputs == 6 || inputs == 8) && outputs == 1,
            "a recurrence has the wrong number of buffers");
    const int width = buffer_at(input_ids[0]).width;
    const int vectors = kind == Recurrent::shift ? outputs : kind == Recurrent::wkv4 ? 2 : 5;
    const int state = kind == Recurrent::shift ? 1 : kind == Recurrent::wkv4 ? 3 : kRwkvHead;

    Recurrence r{};
    r.kind = kind, r.input_count = inputs, r.output_count = outputs;
    r.part_width = kind == Recurrent::shift  ? width
                   : kind == Recurrent::wkv4 ? kBlockSize
                                             : kRwkvHead;
    require(width % r.part_width == 0 && parameters.data, "RWKV-7's heads must have a size of 64");
    r.parameters = keep(parameters, vectors * width);
    std::vector<const Buffer*> out;
    for (int i = 0; i < inputs + outputs; ++i) {
        const Buffer& buffer =
            i < inputs ? with_values(input_ids[i]) : buffer_at(output_ids[i - inputs]);
        require(buffer.width == width, "a recurrence's buffers differ in width");
        if (i < inputs)
            r.inputs[i] = buffer.rows;
        else
            out.push_back(&buffer);
    }
    operations_.push_back(std::make_unique<Recur>(r, out, page_bytes_));
    page_bytes_ += size_t(state) * width * sizeof(float);
}

int Program::rotation(Vector frequencies, float magnitude) {
    require(frequencies.size > 0 && 2 * frequencies.size <= kMaxHeadSize, "too many frequencies");
    const int half = int(frequencies.size), id = buffer(padded(2 * half));
    rotated_[id] = 2 * half;
    append([=, rates = keep(frequencies, half), out = with_values(id).rows](Step& step) {
        step.for_each_row([&](int row) {
            float* cosines = out.values + size_t(row) * out.stride;
            for (int i = 0; i < half; ++i) {
                const float angle = float(step.places[row].position) * rates[i];
                cosines[i] = std::cos(angle) * magnitude;
                cosines[half + i] = std::sin(angle) * magnitude;
            }
        });
    });
    return id;
}

void Program::attend(int query_id, int key_id, int value_id, int out_id,
                     const AttentionShape& shape) {
    const Buffer &query = with_values(query_id), &key = with_values(key_id);
    const Buffer &value = with_values(value_id), &out = buffer_at(out_id);
    require(!pages_ && !outputs_kept_ && (has_attention_ || !page_bytes_),
            "attention is out of place");
    require(shape.kv_heads > 0 && shape.heads > 0 && shape.heads % shape.kv_heads == 0 &&
                shape.heads / shape.kv_heads <= kMaxQueries,
            "each KV head must serve the same number of heads, at most 64");
    const int size = query.width / shape.heads;
    require(size % kBlockSize == 0 && size <= kMaxHeadSize,
            "the size of an attention head must be a multiple of 32, at most 256");
    require(query.width == size * shape.heads && key.width == size * shape.kv_heads &&
                value.width == key.width && out.width == query.width && shape.window >= 0,
            "attention does not match its buffers");

    Attention a{};
    a.heads = shape.heads, a.kv_heads = shape.kv_heads, a.head_size = size;
    a.window = shape.window, a.scale = shape.scale;
    a.query_norm = {keep(shape.query_norm, size), nullptr, shape.epsilon, false, false};
    a.key_norm = {keep(shape.key_norm, size), nullptr, shape.epsilon, false, false};
    a.query = query.rows, a.key = key.rows, a.value = value.rows;
    if (shape.rotation) {
        a.rotation = buffer_at(*shape.rotation).rows;
        a.rotated = rotated_[*shape.rotation];
        require(a.rotated > 0 && a.rotated <= size, "the rotation does not fit the heads");
    }
    a.head_bytes = 2 * kSpan * (size * sizeof(int16_t) + sizeof(float));
    operations_.push_back(std::make_unique<Attend>(a, out, page_bytes_, scratch_));
    page_bytes_ += a.head_bytes * a.kv_heads;
    has_attention_ = true;
    position_limit_ = std::min(position_limit_, kMaxAttendedPositions);
}

void Program::keep_outputs(int id) {
    const Buffer& buffer = buffer_at(id);
    outputs_kept_ = true;
    append([&buffer](Step& step) {
        retain_rows(step, buffer.rows, [](Wanted wanted) { return wanted != Wanted::nothing; });
    });
}

void Program::emit_states(int id) {
    const Buffer& buffer = with_values(id);
    require(!state_width_, "states are emitted once");
    state_width_ = buffer.width;
    outputs_kept_ = true;
    append([&buffer](Step& step) {
        float* next = step.states;
        for (size_t row = 0; row < step.wanted.size(); ++row)
            if (step.wanted[row] == Wanted::state)
                next = std::copy_n(buffer.rows.values + row * buffer.width, buffer.width, next);
        retain_rows(step, buffer.rows, [](Wanted wanted) { return wanted == Wanted::logits; });
    });
}

}  // namespace sayso
