// Prints this machine's read bandwidth in bytes/s, and its peak of int8 multiply-adds per second.
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

namespace {

// The compiler would take a vector that is wider than the registers through memory.
using Vector = int64_t __attribute__((vector_size(__BIGGEST_ALIGNMENT__)));

constexpr size_t kBytes = size_t(1) << 30;  // far more than any cache
constexpr int kTries = 7;

template <class Work>
double fastest_seconds(int threads, const Work& work) {
    double fastest = 1e9;
    for (int attempt = 0; attempt < kTries; ++attempt) {
        const auto start = std::chrono::steady_clock::now();
        std::vector<std::thread> running;
        for (int thread = 0; thread < threads; ++thread) running.emplace_back(work, thread);
        for (std::thread& thread : running) thread.join();
        const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
        fastest = std::min(fastest, took.count());
    }
    return fastest;
}

// Which number of interleaved streams reads fastest depends on the processor.
double bandwidth(int threads) {
    void* memory =
        mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) std::exit(1);
#ifdef MADV_HUGEPAGE
    madvise(memory, kBytes, MADV_HUGEPAGE);
#endif
    std::memset(memory, 1, kBytes);
    double best = 0;
    for (const int streams : {1, 2, 4, 8}) {
        const size_t length = kBytes / sizeof(Vector) / threads / streams;
        const double seconds = fastest_seconds(threads, [&](int thread) {
            const Vector* own = static_cast<const Vector*>(memory) + thread * streams * length;
            Vector sum{};
            for (size_t i = 0; i < length; ++i)
                for (int stream = 0; stream < streams; ++stream) sum ^= own[stream * length + i];
            asm volatile("" : : "m"(sum));
        });
        best = std::max(best, kBytes / seconds);
    }
    return best;
}

// 0 on a processor for which there is no loop here.
double int8_peak([[maybe_unused]] int threads) {
#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)
#ifdef __AVX512VNNI__
#define ENCODING ""
#else
#define ENCODING "%{vex%} "
#endif
    constexpr int kSums = 14, kSteps = 1 << 24;
    const double seconds = fastest_seconds(threads, [](int) {
        Vector sums[kSums] = {};
        const Vector bytes = Vector{} + 0x1357'9bdf'2468'ace1;
        for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 16
            for (Vector& sum : sums)
                asm volatile(ENCODING "vpdpbusd %1, %1, %0" : "+v"(sum) : "v"(bytes));
        }
    });
    return double(threads) * kSteps * kSums * sizeof(Vector) / seconds;
#elif defined(__AVX2__) && !defined(__AVX512F__)
    // Without VNNI, bytes reach 32 bits through two multiplications.
    constexpr int kSums = 12, kSteps = 1 << 24;
    const double seconds = fastest_seconds(threads, [](int) {
        Vector sums[kSums] = {}, pairs;
        const Vector bytes = Vector{} + 0x1357'9bdf'2468'ace1;
        for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 16
            for (Vector& sum : sums)
                asm volatile("vpmaddubsw %2, %2, %1; vpmaddwd %2, %1, %1; vpaddd %1, %0, %0"
                             : "+x"(sum), "=&x"(pairs)
                             : "x"(bytes));
        }
    });
    return double(threads) * kSteps * kSums * sizeof(Vector) / seconds;
#else
    return 0;
#endif
}

}  // namespace

int main(int, char** arguments) {
    const int threads = std::atoi(arguments[1]);
    std::printf("%g %g\n", bandwidth(threads), int8_peak(threads));
}
