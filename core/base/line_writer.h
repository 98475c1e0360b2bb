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
    // How long Write() waits for a line that has none ahead of it. So a descriptor that blocks for
    // good delays one call.
    absl::Duration write_patience{};
    // Called on any thread for the first of a run of lost lines. It must not use this writer.
    std::function<void(std::string_view cause)> on_loss = nullptr;
    // Called on the writer's thread when it has caught up after such a run.
    std::function<void(int64_t lost_lines)> on_recovery = nullptr;
  };

  // Takes ownership of `descriptor`, unless that is standard output or error.
  LineWriter(int descriptor, Options options);
  LineWriter(const LineWriter&) = delete;
  LineWriter& operator=(const LineWriter&) = delete;
  // Does not wait: the thread, which may be stuck for good, ends once it has written what is left.
  ~LineWriter();

  // The counter starts with the lines that have been lost so far.
  void CountLossesIn(const Metrics& metrics, const std::string& name, const std::string& help);
  // `line` ends with a line break.
  void Write(std::string line);
  // Waits up to `patience` for all lines to be written. Drops those that are still waiting then,
  // and returns how many have not been written.
  size_t Flush(absl::Duration patience);

 private:
  struct State;
  const std::shared_ptr<State> state_;  // The thread shares it.
};

}  // namespace rekindle
