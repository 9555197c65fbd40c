#include "program/processor.h"

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#elif defined(__x86_64__)
#include <cpuid.h>
#endif

#include "program/require.h"

namespace sayso {

namespace avx512 {
extern const Kernels kernels;
}
namespace avx512bw {
extern const Kernels kernels;
}
namespace avxvnni {
extern const Kernels kernels;
}
namespace avx2 {
extern const Kernels kernels;
}
namespace neon {
extern const Kernels kernels;
}
namespace portable {
extern const Kernels kernels;
}

namespace {

struct Candidate {
    const char* name;
    const Kernels* kernels;
};

#ifdef __x86_64__
[[maybe_unused]] bool has_avx512() {
    return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512vl");
}
[[maybe_unused]] bool has_avx2() {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}
[[maybe_unused]] bool has_avx_vnni() {
#ifdef SAYSO_VNNI_AS_AVX512
    return has_avx512() && __builtin_cpu_supports("avx512vnni");
#else
    // Older compilers have no name for this bit.
    unsigned eax, ebx, ecx, edx;
    return has_avx2() && __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && eax >> 4 & 1;
#endif
}
#elif defined(__aarch64__) && defined(__linux__)
bool has_dot_product() { return getauxval(AT_HWCAP) & HWCAP_ASIMDDP; }
#elif defined(__aarch64__) && defined(__APPLE__)
bool has_dot_product() { return true; }  // every Mac since the M1
#else
[[maybe_unused]] bool has_dot_product() { return false; }
#endif

std::vector<Candidate> runnable() {
    std::vector<Candidate> found;
#ifdef SAYSO_HAS_AVX512
    if (has_avx512() && __builtin_cpu_supports("avx512vnni"))
        found.push_back({"avx512", &avx512::kernels});
#endif
#ifdef SAYSO_HAS_AVX512BW
    if (has_avx512()) found.push_back({"avx512bw", &avx512bw::kernels});
#endif
#ifdef SAYSO_HAS_AVXVNNI
    if (has_avx_vnni()) found.push_back({"avxvnni", &avxvnni::kernels});
#endif
#ifdef SAYSO_HAS_AVX2
    if (has_avx2()) found.push_back({"avx2", &avx2::kernels});
#endif
#ifdef SAYSO_HAS_NEON
    if (has_dot_product()) found.push_back({"neon", &neon::kernels});
#endif
    found.push_back({"portable", &portable::kernels});
    return found;
}

const Kernels& kernels_named(const std::string& name) {
    for (const Candidate& candidate : runnable())
        if (name == candidate.name) return *candidate.kernels;
    throw std::invalid_argument("this machine cannot run the instruction set " + name);
}

int checked_threads(int threads) {
    require(threads >= 1 && threads <= kMaxThreads, "the number of threads must be from 1 to 1024");
    return threads;
}

}  // namespace

std::vector<std::string> instruction_sets() {
    std::vector<std::string> names;
    for (const Candidate& candidate : runnable()) names.push_back(candidate.name);
    return names;
}

Processor::Processor(const std::string& instruction_set, int threads)
    : kernels(kernels_named(instruction_set)), pool(checked_threads(threads)) {}

}  // namespace sayso
