// Rounds of every size on pools of every size, for ThreadSanitizer. The tasks write plain memory,
// so a missing order between two rounds shows as a race.
#include <cstdio>
#include <cstdlib>
#include <random>
#include <stdexcept>

#include "threads/pool.h"

namespace {

void check(bool holds, const char* what, int threads, int round) {
    if (holds) return;
    std::fprintf(stderr, "%s, on %d threads in round %d\n", what, threads, round);
    std::exit(1);
}

void play(int threads, int rounds) {
    sayso::Pool pool(threads);
    std::mt19937 random(threads);
    for (int round = 0; round < rounds; ++round) {
        const int tasks = random() % (3 * threads + 2);
        const int failing = tasks && round % 7 == 0 ? random() % tasks : -1;
        const int slow = tasks && round % 11 == 0 ? random() % tasks : -1;
        std::vector<int> runs(tasks);
        bool has_thrown = false;
        try {
            pool.run(tasks, [&](int task) {
                if (task == slow) std::this_thread::sleep_for(std::chrono::microseconds(500));
                ++runs[task];
                if (task == failing) throw std::runtime_error("a task failed");
            });
        } catch (const std::runtime_error&) {
            has_thrown = true;
        }
        check(has_thrown == (failing >= 0), "an exception was lost or invented", threads, round);
        for (const int count : runs)
            check(count == 1 || (has_thrown && count == 0), "a task did not run once", threads,
                  round);
        // Long enough for the workers to fall asleep.
        if (round % 97 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
}

}  // namespace

int main() {
    for (const int threads : {1, 2, 3, 8}) play(threads, 2000);
    for (const int threads : {64, 65, 130}) play(threads, 150);
    std::puts("The pool passed.");
}
