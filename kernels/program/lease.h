// A running program's hold on the processor's threads.
#pragma once

#include <algorithm>
#include <chrono>
#include <numeric>
#include <optional>
#include <utility>

#include "program/processor.h"

namespace sayso {

class Lease {
   public:
    Lease(Processor& processor, const std::atomic<bool>& interruption, bool in_background)
        : processor_(processor), interruption_(interruption), in_background_(in_background) {
        take();
    }
    Lease(const Lease&) = delete;
    ~Lease() { release(); }

    // As Pool::run. One operation of an image encoder can take seconds, so in the background it
    // stops between two tasks for whoever waits, once it has had its time slice.
    template <class Body>
    void run(int tasks, const Body& body) {
        if (!in_background_) return processor_.pool.run(tasks, body);
        std::vector<int> left(tasks);
        std::iota(left.begin(), left.end(), 0);
        while (true) {
            processor_.pool.run(int(left.size()), [&](int i) {
                if (!is_over()) body(std::exchange(left[i], kDone));
            });
            left.erase(std::remove(left.begin(), left.end(), kDone), left.end());
            if (left.empty()) return;
            release();
            take();
        }
    }

   private:
    using Clock = std::chrono::steady_clock;
    static constexpr auto kTimeSlice = std::chrono::milliseconds(60);
    static constexpr int kDone = -1;

    bool is_over() const { return processor_.turn.is_awaited() && Clock::now() > end_; }

    void take() {
        processor_.turn.lock();
        interruptible_.emplace(processor_.pool, interruption_);
        end_ = Clock::now() + kTimeSlice;
    }

    void release() {
        interruptible_.reset();
        processor_.turn.unlock();
    }

    Processor& processor_;
    const std::atomic<bool>& interruption_;
    const bool in_background_;
    std::optional<Pool::Interruptible> interruptible_;
    Clock::time_point end_;
};

}  // namespace sayso
