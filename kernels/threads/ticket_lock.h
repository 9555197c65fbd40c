// A lock that is given in the order of asking, so that one who lets go and asks again goes last.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>

namespace sayso {

class TicketLock {
   public:
    void lock() {
        std::unique_lock guard(mutex_);
        const uint64_t ticket = issued_++;
        changed_.wait(guard, [&] { return served_ == ticket; });
    }

    void unlock() {
        std::lock_guard guard(mutex_);
        ++served_;
        changed_.notify_all();
    }

    // For its holder.
    bool is_awaited() const { return issued_ - served_ > 1; }

   private:
    std::mutex mutex_;
    std::condition_variable changed_;
    std::atomic<uint64_t> issued_{0}, served_{0};
};

}  // namespace sayso
