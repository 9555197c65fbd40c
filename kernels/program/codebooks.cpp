#include "program/codebooks.h"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>

#include "program/require.h"

namespace sayso {
namespace {

// Each has room for the largest index of any type, so that no weight can point outside it.
using Codebook = std::array<uint8_t, kCodebookLevels + 4 * 2048>;

std::mutex codebooks_lock;
std::map<WeightType, Codebook> codebooks;

bool has_codebook(WeightType type) {
    return type >= WeightType::IQ3_XXS && type <= WeightType::IQ1_M;
}

}  // namespace

void set_codebook(WeightType type, const uint8_t* bytes, size_t size) {
    Codebook codebook{};
    require(has_codebook(type) && size <= codebook.size(), "a codebook does not fit its type");
    std::copy_n(bytes, size, codebook.begin());
    std::lock_guard lock(codebooks_lock);
    codebooks.emplace(type, codebook);  // an earlier one stays, since a model may be reading it
}

const uint8_t* codebook_of(WeightType type) {
    if (!has_codebook(type)) return nullptr;
    std::lock_guard lock(codebooks_lock);
    require(codebooks.count(type), "a weight type's codebook has not been set");
    return codebooks[type].data();
}

}  // namespace sayso
