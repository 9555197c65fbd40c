// The contract between the program runner and the kernels, which are compiled once per instruction
// set. Plain data only: a function defined here could be linked in with the wrong instructions.
#pragma once

#include <cstddef>
#include <cstdint>

namespace sayso {

constexpr int kBlockSize = 32;  // values per quantization scale, and outputs per unit of a product
constexpr int kSpan = 64;       // tokens per KV page, and per span of attention
constexpr int kMaxHeadSize = 256;
constexpr int kMaxQueries = 64;  // (row, head) pairs in one attention task
constexpr int kMaxLanes = 16;
constexpr int kLogitChunk = 256;
constexpr int kRwkvHead = 64;
constexpr int kMaxOperands = 8;
constexpr int kByteBias = 128;  // makes a signed byte unsigned

enum class WeightType { F32, F16, BF16, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q4_K, Q5_K, Q6_K, IQ4_NL };
enum class Activation { identity, silu, gelu, gelu_tanh, sigmoid, tanh, relu_squared };
enum class Recurrent { shift, wkv4, wkv7 };

// 32 activations as int8, with the sums that a product would otherwise compute once per output.
struct Block {
    int8_t codes[kBlockSize];
    float scale;
    float total;        // scale x the sum of the codes
    int32_t unbias;     // cancels a bias of kByteBias in the weights
    int32_t halves[2];  // the same for each 16 codes
};

// A buffer is kept in the forms in which it is read; the other is null.
struct Rows {
    float* values;
    Block* blocks;
    int stride;  // in values; a multiple of kBlockSize
};

// Panels of as many output rows as a vector has lanes, so that a product needs no horizontal sums.
struct Matrix {
    uint8_t* panels;
    size_t unit_bytes;  // the panels of kBlockSize outputs
    WeightType type;
    int outputs;
    int inputs;
};

struct TypeLayout {
    int group;  // weights stored together
    int source_bytes;
    int packed_bytes;
};

// out = activation(weight x + bias), times (factor x + factor_bias) and `gate` where there are
// such.
struct Projection {
    Matrix weight;
    Matrix factor;
    const float* bias;
    const float* factor_bias;
    Activation activation;
    bool accumulate;
    Rows gate;
    Rows out;
};

struct Norm {
    const float* weight;
    const float* bias;
    float epsilon;
    bool centre;
    bool accumulate;
};

struct Place {
    int token;
    int position;
    int visible_end;  // one past the last position that this row attends to
    const int32_t* pages;
    int snapshot;  // a page that gets a copy of the recurrent state after this row, or -1
};

struct Attention {
    int heads;
    int kv_heads;
    int head_size;
    int window;  // 0: no limit
    int rotated;
    float scale;
    Norm query_norm;
    Norm key_norm;
    Rows query;
    Rows key;
    Rows value;
    Rows rotation;  // cosines, then sines
    Rows out;
    int16_t* query_codes;  // [row][head][head_size]
    float* query_scales;   // [row][head]
    uint8_t* cache;        // this layer's part of page 0
    size_t head_bytes;
    size_t page_bytes;
    const Place* places;
};

// What one span contributes to one query.
struct alignas(64) SpanResult {
    float weights[kMaxLanes];
    float exponent;
    float scale;
    alignas(64) int32_t values[kMaxHeadSize];
};

struct AttentionTask {
    const int* rows;
    int row_count;
    int kv_head;
    int first_span;
    int end_span;
    SpanResult* results;  // [span][query]; null when one task covers every span
};

struct Recurrence {
    Recurrent kind;
    int part_width;  // columns that are independent of the others
    int input_count;
    int output_count;
    Rows inputs[kMaxOperands];
    Rows outputs[kMaxOperands];
    const float* parameters;  // [vector][column]
    uint8_t* state;           // this operation's part of page 0
    size_t page_bytes;
    const Place* places;
};

struct Kernels {
    TypeLayout (*layout)(WeightType);
    void (*quantize_weights)(WeightType, const uint8_t* source, int count, uint8_t* q8_0);
    void (*pack_row)(const Matrix&, int row, const uint8_t* source);
    void (*embed)(const Matrix&, int index, float scale, bool accumulate, const Rows&, int row);
    void (*normalize)(const Norm&, const Rows& in, const Rows& out, int row);
    // `next` is the unit of weights that this thread is likely to need afterwards.
    void (*project)(const Projection&, const Rows& in, int first_row, int end_row, int unit,
                    const uint8_t* next);
    void (*store_row)(const Attention&, int row);
    void (*attend)(const Attention&, const AttentionTask&);
    void (*merge_spans)(const Attention&, const AttentionTask&);
    void (*recur)(const Recurrence&, int first_row, int end_row, int part);
    float (*maximum)(const float* logits, int count);
    void (*chunk_masses)(const float* logits, int count, float top, float scale, float* masses);
    int (*collect)(const float* logits, int* cursor, int count, float floor, int32_t* ids,
                   int room);
};

}  // namespace sayso
