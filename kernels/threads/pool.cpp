#include "threads/pool.h"

#include <algorithm>
#include <utility>

namespace sayso {
namespace {

using namespace std::chrono_literals;

// Longer than the Python part of a step, so that workers stay awake while tokens are flowing.
constexpr auto kWorkerPatience = 2000us;
// A task this late has probably lost its core, and sleeping offers it ours.
constexpr auto kCallerPatience = 300us;
constexpr auto kYieldAfter = 20us;

void relax() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");  // `yield` does nothing on a core that has one thread
#endif
}

}  // namespace

template <class Ready>
void Pool::Signal::wait(std::chrono::microseconds patience, const Ready& ready) {
    if (ready()) return;
    const auto start = std::chrono::steady_clock::now();
    for (;;) {
        for (int spin = 0; spin < 64; ++spin) {
            if (ready()) return;
            relax();
        }
        const auto waited = std::chrono::steady_clock::now() - start;
        if (waited > patience) break;
        if (waited > kYieldAfter) std::this_thread::yield();
    }
    std::unique_lock lock(mutex_);
    ++sleepers_;
    condition_.wait(lock, ready);
    --sleepers_;
}

void Pool::Signal::notify() {
    if (sleepers_ == 0) return;
    {
        std::lock_guard lock(mutex_);
    }
    condition_.notify_all();
}

Pool::Pool(int threads) : shares_(threads) {
    try {
        for (int thread = 1; thread < threads; ++thread)
            workers_.emplace_back([this, thread] { serve(thread); });
    } catch (...) {
        stop();
        throw;
    }
}

Pool::~Pool() { stop(); }

void Pool::stop() {
    stopping_ = true;
    ++round_;
    started_.notify();
    for (std::thread& worker : workers_) worker.join();
}

void Pool::dispatch(int tasks, const void* body, Call call) {
    body_ = body;
    call_ = call;
    if (tasks <= 1 || workers_.empty()) {
        for (int task = 0; task < tasks; ++task) attempt(task);
    } else {
        unfinished_.store(tasks, std::memory_order_relaxed);
        // The bits come first, since a late thread may take a share's last task at once.
        for (int word = 0; word * 64 < threads(); ++word) {
            uint64_t bits = 0;
            for (int thread = word * 64; thread < std::min(threads(), word * 64 + 64); ++thread)
                bits |= uint64_t(first_task(thread, tasks) < first_task(thread + 1, tasks))
                        << thread % 64;
            open_[word].store(bits, std::memory_order_relaxed);
        }
        for (int thread = 0; thread < threads(); ++thread) {
            const uint64_t first = first_task(thread, tasks), end = first_task(thread + 1, tasks);
            shares_[thread].range.store(end << 32 | first, std::memory_order_release);
        }
        ++round_;
        started_.notify();
        work(0);
        finished_.wait(kCallerPatience, [this] { return unfinished_ == 0; });
    }
    if (!has_failed_) return;
    has_failed_ = false;
    std::rethrow_exception(std::exchange(failure_, nullptr));
}

void Pool::attempt(int task) noexcept {
    if (has_failed_.load(std::memory_order_relaxed)) return;
    try {
        if (interruption_ && interruption_->load(std::memory_order_relaxed)) throw Interrupted();
        call_(body_, task);
    } catch (...) {
        if (!has_failed_.exchange(true)) failure_ = std::current_exception();
    }
}

void Pool::serve(int thread) {
    for (uint64_t seen = 0; !stopping_;) {
        started_.wait(kWorkerPatience, [&] { return round_ != seen; });
        seen = round_;
        work(thread);
    }
}

// The body is read only after a claim, and a round cannot end before its claims are counted, so a
// thread that arrives late simply joins the round that is then under way.
void Pool::work(int thread) {
    int done = drain(thread, true);
    // Thieves start from their own places, so they spread out over the shares that are left.
    for (int distance = 1; distance < threads();) {
        const int share = (thread + distance) % threads();
        const uint64_t ahead = open_[share / 64].load(std::memory_order_relaxed) >> share % 64;
        if (ahead & 1) done += drain(share, false);
        distance += ahead >> 1 ? 1 + __builtin_ctzll(ahead >> 1)
                               : std::min(64 - share % 64, threads() - share);
    }
    if (done && (unfinished_ -= done) == 0) finished_.notify();
}

// Runs a share's tasks, from the front for its owner, and returns how many those were.
int Pool::drain(int share, bool is_own) {
    std::atomic<uint64_t>& range = shares_[share].range;
    int done = 0;
    for (uint64_t left = range.load(); uint32_t(left) < left >> 32; left = range.load()) {
        const uint32_t first = uint32_t(left), last = uint32_t(left >> 32) - 1;
        if (!range.compare_exchange_weak(left, is_own ? left + 1 : left - (1ull << 32))) continue;
        if (first == last)
            open_[share / 64].fetch_and(~(1ull << share % 64), std::memory_order_relaxed);
        attempt(is_own ? first : last);
        ++done;
    }
    return done;
}

}  // namespace sayso
