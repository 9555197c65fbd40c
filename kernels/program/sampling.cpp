#include "program/sampling.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace sayso {
namespace {

constexpr float kLowest = std::numeric_limits<float>::lowest();

auto best_first(Logits logits) {
    return [z = logits.values](int32_t a, int32_t b) {
        return z[a] > z[b] || (z[a] == z[b] && a < b);
    };
}

std::vector<int32_t> at_least(const Kernels& kernels, Logits logits, float floor) {
    constexpr int kRoom = 1024;
    std::vector<int32_t> ids;
    for (int cursor = 0; cursor < logits.count;) {
        int32_t found[kRoom];
        const int count = kernels.collect(logits.values, &cursor, logits.count,
                                          std::max(floor, kLowest), found, kRoom);
        ids.insert(ids.end(), found, found + count);
    }
    return ids;
}

std::vector<int32_t> top_k(const Kernels& kernels, Logits logits, int k) {
    std::vector<int32_t> ids(2 * k + 4 * kMaxLanes);
    const int room = int(ids.size());
    float floor = kLowest;
    int held = 0;
    for (int cursor = 0; cursor < logits.count;) {
        held +=
            kernels.collect(logits.values, &cursor, logits.count, floor, &ids[held], room - held);
        if (held <= k) continue;
        std::nth_element(ids.begin(), ids.begin() + k - 1, ids.begin() + held, best_first(logits));
        floor = std::nextafter(logits.values[ids[k - 1]], INFINITY);
        held = k;
    }
    ids.resize(held);
    std::sort(ids.begin(), ids.end(), best_first(logits));
    return ids;
}

// A row as unnormalized probabilities.
struct Masses {
    Masses(const Kernels& kernels, Logits logits, float top, float temperature)
        : logits(logits),
          top(top),
          scale(1 / temperature),
          chunks((logits.count + kLogitChunk - 1) / kLogitChunk) {
        kernels.chunk_masses(logits.values, logits.count, top, scale, chunks.data());
        total = std::accumulate(chunks.begin(), chunks.end(), 0.0);
    }

    float depth(int id) const { return (top - logits.values[id]) * scale; }
    float of(int id) const { return std::exp(-depth(id)); }

    Logits logits;
    float top, scale;
    std::vector<float> chunks;
    double total;
};

std::vector<int32_t> draw(const Masses& masses, double uniform) {
    double left = uniform * masses.total;
    // Rounding can leave a little over at the end, which goes to the last token with any mass.
    const auto walk = [&](int first, int end, const auto& mass_of) {
        int chosen = -1;
        for (int i = first; i < end; ++i) {
            const double mass = mass_of(i);
            if (!(mass > 0)) continue;
            chosen = i;
            if (left < mass) return chosen;
            left -= mass;
        }
        left = INFINITY;
        return chosen;
    };
    const int chunk = walk(0, int(masses.chunks.size()), [&](int i) { return masses.chunks[i]; });
    if (chunk < 0) return {};
    const int first = chunk * kLogitChunk, end = std::min(first + kLogitChunk, masses.logits.count);
    const int token = walk(first, end, [&](int id) { return masses.of(id); });
    return token < 0 ? std::vector<int32_t>{} : std::vector<int32_t>{token};
}

// Only the thin band of logits in which the cut falls is sorted: a nucleus can hold thousands.
std::vector<int32_t> top_p(const Kernels& kernels, const Masses& masses, double share) {
    constexpr int kBandsPerNat = 16, kNatsPerTry = 4, kDeepest = 32;
    const double wanted = share * masses.total;
    std::vector<int32_t> ids;
    std::vector<double> bands;
    const auto band_of = [&](int id) {
        return int(std::min(masses.depth(id), float(kDeepest)) * kBandsPerNat);
    };
    for (int depth = kNatsPerTry; depth <= kDeepest; depth += kNatsPerTry) {
        ids = at_least(kernels, masses.logits, masses.top - depth / masses.scale);
        bands.assign(kDeepest * kBandsPerNat + 1, 0.0);
        for (const int32_t id : ids) bands[band_of(id)] += masses.of(id);
        if (std::accumulate(bands.begin(), bands.end(), 0.0) >= wanted) break;
    }
    double sum = 0;
    int band = 0;
    for (; band < int(bands.size()) && sum + bands[band] < wanted; ++band) sum += bands[band];
    std::vector<int32_t> edge;
    for (const int32_t id : ids)
        if (band_of(id) == band) edge.push_back(id);
    if (edge.empty()) return ids;

    const auto better = best_first(masses.logits);
    std::sort(edge.begin(), edge.end(), better);
    auto last = edge.begin();
    for (sum += masses.of(*last); sum < wanted && last + 1 != edge.end();)
        sum += masses.of(*++last);
    ids.erase(std::remove_if(ids.begin(), ids.end(), [&](int32_t id) { return better(*last, id); }),
              ids.end());
    return ids;
}

}  // namespace

std::vector<int32_t> narrow(const Kernels& kernels, Logits logits, Cut cut, double value,
                            float temperature) {
    if (cut == Cut::top_k)
        return top_k(kernels, logits, int(std::clamp<double>(value, 1, logits.count)));
    const float top = kernels.maximum(logits.values, logits.count);
    if (!std::isfinite(top)) return {};
    if (cut == Cut::min_p)
        return at_least(kernels, logits, top + temperature * float(std::log(std::min(value, 1.0))));
    const Masses masses(kernels, logits, top, temperature);
    return cut == Cut::draw ? draw(masses, value) : top_p(kernels, masses, value);
}

double log_sum_exp(const Kernels& kernels, Logits logits) {
    const float top = kernels.maximum(logits.values, logits.count);
    return top + std::log(Masses(kernels, logits, top, 1).total);
}

int rank_of(const Kernels& kernels, Logits logits, int token) {
    const std::vector<int32_t> rivals = at_least(kernels, logits, logits.values[token]);
    const auto better = best_first(logits);
    return 1 + int(std::count_if(rivals.begin(), rivals.end(),
                                 [&](int id) { return better(id, token); }));
}

}  // namespace sayso
