// Giving a described program its weights, its buffers and its cache. Until then it takes almost no
// memory, so a model can be measured before it is loaded.
#include <cstring>

#include "program/program.h"
#include "program/require.h"

namespace sayso {

void Program::load(int id, int first_row, WeightType type, View<const uint8_t> source) {
    const Kernels& kernels = processor_->kernels;
    const Matrix matrix = matrix_at(id);
    const bool quantize = type != matrix.type;
    require(!quantize || (matrix.type == WeightType::Q8_0 && !is_quantized(type)),
            "only floats can be quantized, and only to Q8_0");
    const auto bytes_in_row = [&](TypeLayout layout) {
        return size_t(matrix.inputs / layout.group) * layout.source_bytes;
    };
    const size_t row_bytes = bytes_in_row(kernels.layout(type)), rows = source.size / row_bytes;
    require(source.size % row_bytes == 0 && first_row >= 0 &&
                first_row + rows <= size_t(matrix.outputs),
            "a matrix's data does not match its shape");

    std::lock_guard turn(processor_->turn);
    const int tasks = padded(int(rows)) / kBlockSize;
    const size_t q8_0_bytes = quantize ? bytes_in_row(kernels.layout(matrix.type)) : 0;
    std::vector<uint8_t> quantized(q8_0_bytes * tasks);
    processor_->pool.run(tasks, [&](int task) {
        uint8_t* q8_0 = quantized.data() + task * q8_0_bytes;
        for (int row = task * kBlockSize; row < std::min(int(rows), (task + 1) * kBlockSize);
             ++row) {
            const uint8_t* bytes = source.data + row * row_bytes;
            if (quantize) kernels.quantize_weights(type, bytes, matrix.inputs, q8_0);
            kernels.pack_row(matrix, first_row + row, quantize ? q8_0 : bytes);
        }
    });
}

// Calls visit(buffer, the number of its values).
template <class Visit>
void Program::for_each_buffer(int max_rows, const Visit& visit) {
    require(max_rows > 0 && max_rows <= 1 << 16, "a step must have from 1 to 65536 rows");
    for (std::deque<Buffer>* buffers : {&buffers_, &scratch_})
        for (Buffer& buffer : *buffers)
            visit(buffer,
                  (size_t(max_rows) * buffer.rows_per_token + buffer.further_rows) * buffer.width);
}

size_t Program::scratch_bytes(int max_rows) {
    size_t bytes = split_scratch_ ? sizeof(SplitScratch) : 0;
    for_each_buffer(max_rows, [&](const Buffer& buffer, size_t values) {
        bytes += buffer.has_values * values * sizeof(float);
        bytes += buffer.has_blocks * values / kBlockSize * sizeof(Block);
    });
    return bytes;
}

void Program::allocate(int max_rows, int blocks) {
    require_unfinished();
    scratch_bytes(max_rows);  // which checks the rows before the cache is changed
    cache_.allocate(blocks);
    for_each_buffer(max_rows, [&](Buffer& buffer, size_t values) {
        if (buffer.has_values) buffer.rows.values = activations_.allocate<float>(values);
        if (buffer.has_blocks)
            buffer.rows.blocks = activations_.allocate<Block>(values / kBlockSize);
    });
    max_rows_ = max_rows;
}

void Program::copy_blocks(const BlockList& sources, const BlockList& targets) {
    constexpr size_t kSlice = 1 << 18;
    require(sources.size() == targets.size(), "each block needs one target");
    check_blocks(sources, 0);
    check_blocks(targets, 0);
    const size_t bytes = cache_.layout().block_bytes, slices = (bytes + kSlice - 1) / kSlice;
    std::lock_guard turn(processor_->turn);
    processor_->pool.run(int(sources.size() * slices), [&](int task) {
        const size_t block = task / slices, offset = task % slices * kSlice;
        std::memmove(cache_.block(targets[block]) + offset, cache_.block(sources[block]) + offset,
                     std::min(kSlice, bytes - offset));
    });
}

}  // namespace sayso
