#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/time/time.h"

namespace rekindle::hub {

// Shows a download's progress on standard error: as a bar on a terminal, and otherwise as a log
// line every few seconds. Not thread-safe.
class DownloadProgress {
 public:
  explicit DownloadProgress(int64_t total_bytes);
  DownloadProgress(const DownloadProgress&) = delete;
  DownloadProgress& operator=(const DownloadProgress&) = delete;
  ~DownloadProgress() { Hide(); }

  // The current file has `held_bytes` on disk, of which `new_bytes` have just arrived.
  void Update(std::string_view file, int64_t held_bytes, int64_t new_bytes);
  void FinishFile(int64_t size_bytes) { finished_bytes_ += size_bytes; }

  // Clears the bar until the next update, to make way for a log line.
  void Hide();

 private:
  // Returns text such as "120 MiB of 257 MiB, 48 MiB/s, 3s left".
  std::string Figures(int64_t done_bytes, absl::Time now) const;

  const int64_t total_bytes_;
  const bool on_terminal_;
  const absl::Time start_;
  absl::Time next_showing_;
  int64_t finished_bytes_ = 0;
  int64_t received_bytes_ = 0;
  bool bar_shown_ = false;
};

}  // namespace rekindle::hub
