#include <cmath>

#include "program/program.h"
#include "program/require.h"

namespace sayso {

constexpr int kMaxAttendedPositions = 1 << 30;  // so that the end of a span fits an int

int Program::rotation(Vector frequencies, float magnitude, const std::vector<int>& axes) {
    require(frequencies.size > 0 && 2 * frequencies.size <= kMaxHeadSize, "too many frequencies");
    require(axes.empty() || axes.size() == frequencies.size, "each frequency needs an axis");
    for (const int axis : axes) require(axis >= 0 && axis < kAxes, "no such axis");
    const int half = int(frequencies.size), id = buffer(padded(2 * half));
    Buffer& out = with_values(id);
    out.rotated = 2 * half;
    append([=, rates = keep(frequencies, half), &out](Step& step) {
        step.for_each_row([&](int row) {
            float* cosines = out.rows.values + size_t(row) * out.width;
            const Place& place = step.places[row];
            const Feed& feed = step.feeds[place.feed];
            const bool is_placed = !axes.empty() && !feed.coordinates.empty();
            const size_t first = size_t(place.position - feed.start) * kAxes;
            for (int i = 0; i < half; ++i) {
                const int position = is_placed ? feed.coordinates[first + axes[i]] : place.position;
                const float angle = float(position) * rates[i];
                cosines[i] = std::cos(angle) * magnitude;
                cosines[half + i] = std::sin(angle) * magnitude;
            }
        });
    });
    return id;
}

HeadOperands Program::head_operands(const HeadSettings& settings, int size) {
    const Buffer* angles = with_values(settings.rotation);
    require(!angles || (angles->rotated > 0 && angles->rotated <= size),
            "the rotation does not fit the heads");
    return {{keep(settings.norm, size), nullptr, settings.epsilon, false, false, size, {}}, angles};
}

int Program::store_kv(int key_id, int value_id, int kv_heads, int window,
                      const HeadSettings& settings, Vector value_norm, bool latent,
                      OptionalId overwrites) {
    const Buffer &key = with_values(key_id), &value = with_values(value_id);
    require(!state_width_, "keys are stored before the states are emitted");
    require(kv_heads > 0 && key.width % kv_heads == 0 && value.width % kv_heads == 0 && window >= 0,
            "attention does not match its buffers");
    const int size = key.width / kv_heads, value_size = value.width / kv_heads;
    for (const int each : {size, value_size})
        require(each % kBlockSize == 0 && each <= kMaxHeadSize,
                "the size of an attention head must be a multiple of 32, at most 512");
    require(!latent || size <= kMaxLatentKey, "latent attention can rotate at most 128 dimensions");
    const HeadOperands heads = head_operands(settings, size);
    const HeadOperands value_heads = head_operands({{}, value_norm, settings.epsilon}, value_size);

    KvLayer layer{};
    layer.kv_heads = kv_heads, layer.head_size = size, layer.value_size = value_size;
    layer.latent = latent, layer.window = window;
    layer.head_bytes = kSpan * ((size + value_size) * sizeof(int16_t) + 2 * sizeof(float));
    int piece;
    if (overwrites) {
        require(*overwrites >= 0 && size_t(*overwrites) < kv_layers_.size(), "no such keys");
        const KvLayer& earlier = kv_layers_[*overwrites]->shape();
        require(earlier.head_bytes == layer.head_bytes && earlier.kv_heads == kv_heads &&
                    earlier.window == window,
                "keys can only overwrite others of their size");
        piece = kv_layers_[*overwrites]->piece();
    } else {
        piece = cache_.declare(window ? kWindow : kPages, layer.head_bytes * kv_heads, 1, window);
    }
    kv_layers_.push_back(&append<StoreKv>(layer, piece, heads, value_heads, key, value));
    caching_operations_ = operations_.size();
    position_limit_ = std::min(position_limit_, kMaxAttendedPositions);
    return int(kv_layers_.size()) - 1;
}

void Program::attend(int query_id, OptionalId latent_id, int source, int out_id,
                     const ScoreSettings& scores, const HeadSettings& settings,
                     OptionalId gate_id) {
    const Buffer &query = with_values(query_id), &out = buffer_at(out_id);
    const Buffer *gate = with_values(gate_id), *latent = with_values(latent_id);
    require(source >= 0 && size_t(source) < kv_layers_.size(), "no such keys");
    const KvLayer& layer = kv_layers_[source]->shape();
    require(query.width % (layer.kv_heads * layer.head_size) == 0,
            "each KV head must serve the same number of heads");
    Attention a{};
    a.heads = query.width / layer.head_size;
    require(out.width == a.heads * layer.value_size && (!gate || gate->width == out.width) &&
                (layer.latent ? latent && latent->width == out.width : !latent),
            "attention does not match its buffers");
    require(scores.growth_period >= 0, "the period of the scores' growth is negative");
    const HeadOperands heads = head_operands(settings, layer.head_size);

    a.task_heads = kMaxQueries;
    while (a.heads / layer.kv_heads % a.task_heads) --a.task_heads;
    a.scale = scores.scale, a.causal = scores.causal, a.sinks = keep(scores.sinks, a.heads);
    a.growth = scores.growth, a.growth_period = scores.growth_period;
    if (!split_scratch_) split_scratch_ = activations_.allocate<SplitScratch>(1);
    append<Attend>(a, Attend::Operands{kv_layers_[source], heads, &query, latent, gate, &out},
                   split_scratch_, scores.bidirectional_in_given);
}

}  // namespace sayso
