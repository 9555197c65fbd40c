// Threads that share out tasks. Nobody waits for a thread that holds no task, so losing a core to
// another process costs that core's share and no more.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

namespace sayso {

constexpr int kMaxThreads = 1024;

struct Interrupted : std::exception {};

class Pool {
   public:
    // While it lives, the flag makes a round fail with Interrupted.
    class Interruptible {
       public:
        Interruptible(Pool& pool, const std::atomic<bool>& flag) : pool_(pool) {
            pool.interruption_ = &flag;
        }
        ~Interruptible() { pool_.interruption_ = nullptr; }

       private:
        Pool& pool_;
    };

    explicit Pool(int threads);
    ~Pool();

    int threads() const { return int(shares_.size()); }

    // Calls body(task) for every task. A thread starts on its own run of neighbouring tasks, then
    // takes from the ends of the others'. If one throws, those that have not begun are skipped, and
    // the first exception is thrown here once no thread is in the body.
    template <class Body>
    void run(int tasks, const Body& body) {
        dispatch(tasks, &body,
                 [](const void* f, int task) { (*static_cast<const Body*>(f))(task); });
    }

    // The first task of a thread's own run.
    int first_task(int thread, int tasks) const { return int(int64_t(tasks) * thread / threads()); }

   private:
    using Call = void (*)(const void*, int);

    struct alignas(64) Share {
        std::atomic<uint64_t> range{0};  // next task in the low half, end in the high half
    };

    // A wait that spins while the answer is likely to be near, and then sleeps.
    class alignas(64) Signal {
       public:
        template <class Ready>
        void wait(std::chrono::microseconds patience, const Ready& ready);
        void notify();

       private:
        std::atomic<int> sleepers_{0};
        std::mutex mutex_;
        std::condition_variable condition_;
    };

    void dispatch(int tasks, const void* body, Call call);
    void serve(int thread);
    void work(int thread);
    int drain(int share, bool is_own);
    void attempt(int task) noexcept;
    void stop();

    std::vector<Share> shares_;
    std::vector<std::thread> workers_;
    // A bit for each share that may have tasks left, so that a thief need not look at every one.
    alignas(64) std::atomic<uint64_t> open_[kMaxThreads / 64] = {};
    alignas(64) std::atomic<uint64_t> round_{0};
    std::atomic<bool> stopping_{false};
    const void* body_ = nullptr;
    Call call_ = nullptr;
    const std::atomic<bool>* interruption_ = nullptr;
    std::atomic<bool> has_failed_{false};
    std::exception_ptr failure_;
    alignas(64) std::atomic<int> unfinished_{0};
    Signal started_, finished_;
};

}  // namespace sayso
