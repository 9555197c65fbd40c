#include "threads/pool.h"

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
    int done = 0;
    for (int distance = 0; distance < threads(); ++distance) {
        std::atomic<uint64_t>& range = shares_[(thread + distance) % threads()].range;
        const bool own = distance == 0;
        for (uint64_t left = range.load(); uint32_t(left) < left >> 32; left = range.load()) {
            if (!range.compare_exchange_weak(left, own ? left + 1 : left - (1ull << 32))) continue;
            attempt(own ? uint32_t(left) : (left >> 32) - 1);
            ++done;
        }
    }
    if (done && (unfinished_ -= done) == 0) finished_.notify();
}

}  // namespace sayso
