#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "kernels.h"
#include "threads/pool.h"
#include "threads/ticket_lock.h"

namespace sayso {

// The instruction sets that this build has and this machine can run, fastest first.
std::vector<std::string> instruction_sets();

// Kernels and the threads that run them. Models that share one take turns.
struct Processor {
    Processor(const std::string& instruction_set, int threads);

    const Kernels& kernels;
    Pool pool;
    TicketLock turn;
};

}  // namespace sayso
