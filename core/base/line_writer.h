#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "absl/time/time.h"

namespace rekindle {

class Metrics;

// Writes lines to a file descriptor from a thread of its own, so that a file or pipe which blocks
// stalls no caller. Lines that cannot be written are dropped and counted. Thread-safe.
class LineWriter {
 public:
  struct Options {
    std::string thread_name;
    size_t max_waiting_lines = 0;
    // How long Write() waits for its line to be written. It waits only if no other line is ahead,
    // so a descriptor that blocks for good delays just one call.
    absl::Duration write_patience{};
    // The writer calls this, on any thread, when it begins to lose lines, and not again until it
    // has caught up. The function must not use this writer.
    std::function<void(std::string_view cause)> on_loss = nullptr;
    // The writer calls this on its own thread when it has caught up after losing lines.
    std::function<void(int64_t lost_lines)> on_recovery = nullptr;
  };

  // Takes ownership of `descriptor`, unless that is standard output or error.
  LineWriter(int descriptor, Options options);
  LineWriter(const LineWriter&) = delete;
  LineWriter& operator=(const LineWriter&) = delete;
  // Does not wait for the thread, which may be stuck for good. The thread ends by itself once it
  // has written the remaining lines.
  ~LineWriter();

  // Counts lost lines in the counter `name`, including those that have been lost so far.
  void CountLossesIn(const Metrics& metrics, const std::string& name, const std::string& help);
  // `line` must end with a line break.
  void Write(std::string line);
  // Waits up to `patience` for all lines to be written. Drops those that are still waiting then,
  // and returns how many have not been written.
  size_t Flush(absl::Duration patience);

 private:
  struct State;
  // The thread shares the state, since it may outlive this object.
  const std::shared_ptr<State> state_;
};

}  // namespace rekindle
