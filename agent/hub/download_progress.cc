#include "agent/hub/download_progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "absl/time/clock.h"
#include "core/base/log.h"
#include "core/base/machine.h"
#include "core/base/units.h"

namespace rekindle::hub {
namespace {

constexpr absl::Duration kBarInterval = absl::Milliseconds(100);
constexpr absl::Duration kLineInterval = absl::Seconds(5);
constexpr int kBarColumns = 24;

size_t TerminalColumns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

// The text is cut to the terminal's width, because a line that wrapped could not be drawn over.
void DrawOverLine(const std::string& text) {
  std::fputs(("\r" + text.substr(0, TerminalColumns() - 1) + "\x1b[K").c_str(), stderr);
}

}  // namespace

DownloadProgress::DownloadProgress(int64_t total_bytes)
    : total_bytes_(total_bytes),
      on_terminal_(isatty(STDERR_FILENO) != 0 && EnvironmentVariable("TERM") != "dumb"),
      start_(absl::Now()),
      next_showing_(on_terminal_ ? start_ : start_ + kLineInterval) {}

void DownloadProgress::Update(std::string_view file, int64_t held_bytes, int64_t new_bytes) {
  received_bytes_ += new_bytes;
  const absl::Time now = absl::Now();
  if (now < next_showing_) return;
  next_showing_ = now + (on_terminal_ ? kBarInterval : kLineInterval);
  const int64_t done_bytes = finished_bytes_ + held_bytes;
  const int64_t percent = 100 * done_bytes / std::max({total_bytes_, done_bytes, int64_t{1}});
  if (!on_terminal_) return LogInfo("{}%: {} ({})", percent, Figures(done_bytes, now), file);
  DrawOverLine(fmt::format("[{:<{}}] {:3}%  {}", std::string(percent * kBarColumns / 100, '#'),
                           kBarColumns, percent, Figures(done_bytes, now)));
  bar_shown_ = true;
}

void DownloadProgress::Hide() {
  if (bar_shown_) DrawOverLine("");
  bar_shown_ = false;
}

std::string DownloadProgress::Figures(int64_t done_bytes, absl::Time now) const {
  // `total_bytes_` leaves out files whose size a mirror did not give, so it may be too small.
  const int64_t total_bytes = std::max(total_bytes_, done_bytes);
  const double bytes_per_second =
      static_cast<double>(received_bytes_) / std::max(absl::ToDoubleSeconds(now - start_), 1e-3);
  const double seconds_left = static_cast<double>(total_bytes - done_bytes) / bytes_per_second;
  return fmt::format("{} of {}, {}/s, {} left", FormatSize(done_bytes), FormatSize(total_bytes),
                     FormatSize(std::llround(bytes_per_second)),
                     FormatTime(absl::Seconds(std::ceil(seconds_left))));
}

}  // namespace rekindle::hub
