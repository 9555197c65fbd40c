#include <cstring>
#include <numeric>

#include "program/program.h"
#include "program/require.h"

namespace sayso {

void Program::add_recurrence(Recurrence r, const std::vector<int>& input_ids,
                             const std::vector<int>& output_ids) {
    require(!state_width_, "a recurrence comes before the states are emitted");
    require(r.parameters && r.depth > 0 && r.depth <= kMaxPartState / r.part_width,
            "a recurrence has no parameters, or too large a state");
    Recur::Buffers inputs, logs, outputs;
    for (const int id : input_ids) inputs.push_back(&with_values(id));
    for (const int id : output_ids) outputs.push_back(&buffer_at(id));
    for (const Buffer* input : inputs)
        logs.push_back(&scratch_.emplace_back(Buffer{input->width, 0, kMaxDrafts, true}));
    r.input_count = int(inputs.size()), r.output_count = int(outputs.size());
    const int piece = cache_.declare(kState, size_t(r.depth) * r.part_width * sizeof(float),
                                     r.width / r.part_width);
    recurrences_.push_back(&append<Recur>(r, inputs, logs, outputs, piece));
    caching_operations_ = operations_.size();
}

void Program::recur(Recurrent kind, const std::vector<int>& input_ids,
                    const std::vector<int>& output_ids, Vector parameters) {
    const int inputs = int(input_ids.size()), outputs = int(output_ids.size());
    require(kind == Recurrent::shift  ? inputs == 1 && outputs >= 1 && outputs <= kMaxOperands
            : kind == Recurrent::wkv4 ? inputs == 3 && outputs == 1
                                      : (inputs == 6 || inputs == 8) && outputs == 1,
            "a recurrence has the wrong number of buffers");
    Recurrence r{};
    r.kind = kind, r.width = buffer_at(input_ids[0]).width;
    for (const auto& ids : {input_ids, output_ids})
        for (const int id : ids)
            require(buffer_at(id).width == r.width, "a recurrence's buffers differ in width");
    int vectors = 5;
    r.part_width = r.depth = kRwkvHead;
    if (kind == Recurrent::shift) vectors = outputs, r.part_width = r.width, r.depth = 1;
    if (kind == Recurrent::wkv4) vectors = 2, r.part_width = kBlockSize, r.depth = 3;
    require(r.width % r.part_width == 0, "RWKV-7's heads must have a size of 64");
    r.parameters = keep(parameters, vectors * r.width);
    add_recurrence(r, input_ids, output_ids);
}

void Program::convolve(int in, int out, Vector parameters, Activation activation, OptionalId gate) {
    constexpr size_t kMostTaps = 16;
    Recurrence r{};
    r.kind = Recurrent::convolution, r.width = buffer_at(in).width, r.activation = activation;
    const size_t vectors = parameters.size / r.width;
    require(vectors >= 3 && vectors <= kMostTaps + 1, "a convolution must have from 2 to 16 taps");
    require(buffer_at(out).width == r.width && in != out &&
                buffer_at(gate.value_or(in)).width == r.width,
            "a convolution does not match its buffers");
    r.part_width = std::gcd(r.width, 512), r.depth = int(vectors) - 2;
    r.parameters = keep(parameters, int(vectors) * r.width);
    add_recurrence(r, gate ? std::vector{in, *gate} : std::vector{in}, {out});
}

void Program::delta_rule(int in, int steps, int strengths, int out, Vector rates,
                         const std::vector<int32_t>& key_heads, int key_size) {
    Recurrence r{};
    r.kind = Recurrent::delta_rule, r.width = buffer_at(out).width, r.part_width = kBlockSize;
    r.heads = int(key_heads.size()), r.depth = key_size;
    require(r.heads > 0 && r.width / kBlockSize % r.heads == 0 && key_size > 0 &&
                key_size % kBlockSize == 0,
            "the heads of a delta net must be multiples of 32");
    const int key_width = (buffer_at(in).width - r.width) / 2;
    for (const int32_t head : key_heads)
        require(head >= 0 && head < key_width / key_size, "no such key head");
    require(std::min(buffer_at(steps).width, buffer_at(strengths).width) >= r.heads,
            "a delta net does not match its buffers");
    r.parameters = keep(rates, r.heads);
    int32_t* kept = vectors_.allocate<int32_t>(r.heads);
    std::copy(key_heads.begin(), key_heads.end(), kept);
    r.key_heads = kept;
    add_recurrence(r, {in, steps, strengths}, {out});
}

void Program::mamba2(int in, int steps, int gate, int out, Vector parameters, int state_size) {
    Recurrence r{};
    r.kind = Recurrent::mamba2, r.width = buffer_at(out).width, r.part_width = kBlockSize;
    require(parameters.size >= 2 && r.width / kMaxLanes % (parameters.size / 2) == 0,
            "the heads of Mamba-2 must be multiples of 16");
    r.heads = int(parameters.size / 2), r.depth = state_size;
    const int key_width = (buffer_at(in).width - r.width) / 2;
    require(state_size > 0 && state_size % kMaxLanes == 0 && key_width > 0 &&
                key_width % state_size == 0 && r.width / kBlockSize % (key_width / state_size) == 0,
            "the states of Mamba-2 must be multiples of 16, and its groups of 32");
    require(buffer_at(steps).width >= r.heads && buffer_at(gate).width == r.width,
            "Mamba-2 does not match its buffers");
    r.parameters = keep(parameters, 2 * r.heads);
    add_recurrence(r, {in, steps, gate}, {out});
}

}  // namespace sayso
