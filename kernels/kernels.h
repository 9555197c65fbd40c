// The contract between the program runner and the kernels, which are compiled once per instruction
// set. Plain data only: a function defined here could be linked in with the wrong instructions.
#pragma once

#include <cstddef>
#include <cstdint>

namespace sayso {

constexpr int kBlockSize = 32;  // values per quantization scale, and outputs per unit of a product
constexpr int kSpan = 64;       // tokens per KV page, and per span of attention
constexpr int kMaxHeadSize = 512;
constexpr int kMaxLatentKey = 128;  // the part of a key that is not its latent row
constexpr int kMaxQueries = 64;     // (row, head) pairs in one attention task
constexpr int kMaxLanes = 16;
constexpr int kCodebookLevels = 16;
constexpr int kLogitChunk = 256;
constexpr int kRwkvHead = 64;
constexpr int kMaxOperands = 8;
constexpr int kMaxPartState = 16384;  // floats in one independent part of a recurrent state
constexpr int kByteBias = 128;        // makes a signed byte unsigned

enum class WeightType {
    F32,
    F16,
    BF16,
    Q8_0,
    Q4_0,
    Q4_1,
    Q5_0,
    Q5_1,
    Q4_K,
    Q5_K,
    Q6_K,
    IQ4_NL,
    IQ4_XS,
    MXFP4,
    Q3_K,
    Q2_K,
    // From here on, those of matmul/coded.h. The IQ types have codebooks.
    IQ3_XXS,
    IQ3_S,
    IQ2_XXS,
    IQ2_XS,
    IQ2_S,
    IQ1_S,
    IQ1_M,
    TQ1_0,
    TQ2_0
};
enum class Activation { identity, silu, gelu, gelu_tanh, sigmoid, tanh, relu_squared, softplus };
enum class Recurrent { shift, wkv4, wkv7, convolution, delta_rule, mamba2 };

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
    const uint8_t* codebook;  // kCodebookLevels bytes, then a word of nibbles for each entry
};

struct TypeLayout {
    int group;  // weights stored together
    int source_bytes;
    int packed_bytes;
};

// out = scale x activation(weight x + bias), times (up x + up_bias) and `gate` where there are
// such.
struct Projection {
    Matrix weight;
    Matrix up;
    const float* bias;
    const float* up_bias;
    Activation activation;
    float clamp;  // if not 0, the limit of gpt-oss's SwiGLU, which replaces the activation
    float cap;    // if not 0, the activation is followed by cap x tanh(value / cap)
    float scale;
    int head_outputs;  // if not 0, each run of so many outputs reads its own run of the inputs
    bool accumulate;
    Rows gate;  // one that is narrower than `out` repeats
    Rows in;
    Rows out;
};

// One unit of a projection's outputs, for a run of rows.
struct ProductTask {
    int first_row;
    int end_row;
    int unit;
    int column;           // differs from the unit's own place where a matrix stacks experts
    const uint8_t* next;  // the unit of weights that this thread is likely to need afterwards
    // For an expert: where each of its rows comes from or goes to, and the weight of its result.
    const int* gather = nullptr;
    const int* scatter = nullptr;
    const float* weights = nullptr;
    // [row][kBlockSize], which adapters add to each product before its bias.
    const float* addends = nullptr;
    const float* up_addends = nullptr;
};

struct Norm {
    const float* weight;
    const float* bias;
    float epsilon;
    bool centre;
    bool accumulate;
    int group;        // columns that are normalized together
    Rows gate;        // multiplies the result
    float scale = 1;  // multiplies the output, with what was accumulated
};

struct Clamp {
    float low, high;
    Activation activation;  // of what is within the bounds
    Rows gate;              // multiplies the result
};

// The cache's blocks that hold a sequence's pages, from one page on.
struct PageTable {
    const int32_t* blocks;
    int first_page;
};

// One token of a step.
struct Place {
    int token;
    int position;
    int feed_end;         // one past the last position of its sequence in this step
    int feed;             // its number in this step
    PageTable tables[2];  // of the layers that keep every token, and of those that keep a window
    int segment;          // 1 in the second text of a pair
};

// Where one layer keeps its keys and values.
struct KvLayer {
    int kv_heads;
    int head_size;
    int value_size;
    bool latent;      // each value is also the rest of its key
    int window;       // 0: no limit
    uint8_t* cache;   // block 0, plus this layer's offset in a block
    int page_blocks;  // the blocks of one page
    int block;        // which of them has this layer
    size_t block_bytes;
    size_t head_bytes;
    const Place* places;
};

// What is done to each head of a query or a key before it is used.
struct HeadTransform {
    Norm norm;
    int rotated;    // dimensions
    Rows rotation;  // cosines, then sines
};

struct KvStore {
    KvLayer layer;
    HeadTransform transform;
    HeadTransform value_transform;
    Rows key;
    Rows value;
};

struct Attention {
    KvLayer layer;
    HeadTransform transform;
    int heads;
    int task_heads;  // how many of those that share a KV head go into one task
    float scale;
    float growth;  // the scale is times 1 + growth x log(1 + position / growth_period)
    int growth_period;
    const float* sinks;  // for each head, the score of a key that has no value
    bool causal;
    Rows query;
    Rows latent_query;  // the part that meets the values of a latent layer
    Rows gate;          // multiplies the result
    Rows out;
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
    int first_head;
    int first_span;
    int end_span;
    SpanResult* results;  // [span - first_span][query]; null when one task covers every span
};

// What one query has gathered from the spans so far.
struct alignas(64) Merged {
    float weights[kMaxLanes];
    float exponent;
    alignas(64) float values[kMaxHeadSize];
};

// Adds a run of spans to one query.
struct MergeTask {
    int row;
    int head;
    int first_span;
    int end_span;
    const SpanResult* results;
    int stride;  // from one span's result to the next
    Merged* merged;
    bool is_first;  // of the query's runs
    bool is_last;
};

// A state's columns are divided into parts, each of which is independent of the others.
struct Recurrence {
    Recurrent kind;
    int width;
    int part_width;
    int depth;  // floats of state for each column
    int input_count;
    int output_count;
    Rows inputs[kMaxOperands];
    Rows outputs[kMaxOperands];
    const float* parameters;  // [vector][column], or [vector][head]
    Activation activation;
    int heads;
    const int32_t* key_heads;  // the one that each head reads
};

struct Kernels {
    TypeLayout (*layout)(WeightType);
    void (*quantize_weights)(WeightType, const uint8_t* source, int count, uint8_t* q8_0);
    void (*pack_row)(const Matrix&, int row, const uint8_t* source);
    void (*embed)(const Matrix&, int index, float scale, bool accumulate, const Rows&, int row);
    void (*normalize)(const Norm&, const Rows& in, const Rows& out, int row);
    void (*clamp)(const Clamp&, const Rows& in, const Rows& out, int row);
    void (*project)(const Projection&, const ProductTask&);
    void (*store_row)(const KvStore&, int row);
    void (*attend)(const Attention&, const AttentionTask&);
    void (*merge_spans)(const Attention&, const MergeTask&);
    // Takes one part of a state, which begins as zeros, through a run of one sequence's rows.
    void (*recur)(const Recurrence&, int part, float* state, int first_row, int end_row);
    float (*maximum)(const float* logits, int count);
    void (*chunk_masses)(const float* logits, int count, float top, float scale, float* masses);
    int (*collect)(const float* logits, int* cursor, int count, float floor, int32_t* ids,
                   int room);
};

}  // namespace sayso
