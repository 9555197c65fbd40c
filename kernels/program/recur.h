// Runs a recurrence over each sequence in the step, in independent parts of its columns.
//
// A state cannot be taken back, so drafted tokens run on a copy of each part, and their inputs are
// logged. Those that prove right are then applied to the state itself.
#pragma once

#include "program/step.h"

namespace sayso {

class Recur : public Operation {
   public:
    using Buffers = std::vector<const Buffer*>;

    Recur(const Recurrence& recurrence, Buffers inputs, Buffers logs, Buffers outputs,
          int first_piece)
        : recurrence_(recurrence),
          inputs_(std::move(inputs)),
          logs_(std::move(logs)),
          outputs_(std::move(outputs)),
          first_piece_(first_piece) {}

    int parts() const { return recurrence_.width / recurrence_.part_width; }
    void run(Step& step) override;
    // Applies `count` of the last step's drafts, from the log's row `first` on, to one part.
    void accept(const Kernels&, const Cache&, const BlockList& state, int part, int first,
                int count) const;

   private:
    float* part_in(const Cache& cache, const BlockList& state, int part) const;
    void log_drafts(const Step& step) const;
    void advance(const Step& step, int feed, int part) const;

    Recurrence recurrence_, replay_{};
    Buffers inputs_, logs_, outputs_;
    int first_piece_;
};

}  // namespace sayso
