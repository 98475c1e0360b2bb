#include "core/base/log.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "core/base/background_log.h"
#include "core/base/line_writer.h"

namespace rekindle {
namespace {

constexpr size_t kMaxWaitingLines = 4096;
// A caller waits this long for its line, so that the line is normally out before the crash or the
// response that follows it.
constexpr absl::Duration kWritePatience = absl::Milliseconds(10);
constexpr absl::Duration kBacklogPatience = absl::Seconds(1);
constexpr absl::Duration kLastWordsPatience = absl::Seconds(2);

// The writer is never destroyed, because a thread that is stuck on a hung mount may outlive main().
std::atomic<LineWriter*> background_writer = nullptr;

std::string LevelName(LogLevel level) {
  static constexpr std::array kNames = {"info", "warning", "error"};
  static constexpr std::array kColours = {"32", "33;1", "31;1"};
  static const bool is_terminal = isatty(STDERR_FILENO) == 1;
  const auto index = static_cast<size_t>(level);
  if (!is_terminal) return kNames.at(index);
  return fmt::format("\x1b[{}m{}\x1b[m", kColours.at(index), kNames.at(index));
}

void Emit(std::string text) {
  if (LineWriter* const writer = background_writer) return writer->Write(std::move(text));
  (void)std::fputs(text.c_str(), stderr);
}

}  // namespace

std::string EscapeControlCharacters(std::string_view text) {
  std::string line;
  for (const char c : text) {
    if (absl::ascii_iscntrl(c)) {
      line += fmt::format("\\x{:02x}", c);
    } else {
      line += c;
    }
  }
  return line;
}

void LogLine(LogLevel level, std::string_view text) {
  static const absl::TimeZone zone = absl::LocalTimeZone();
  Emit(fmt::format("{} {} {}\n", absl::FormatTime("%Y-%m-%d %H:%M:%E3S", absl::Now(), zone),
                   LevelName(level), EscapeControlCharacters(text)));
}

void LogInBackground() {
  static auto* const writer = new LineWriter(
      STDERR_FILENO,
      {.thread_name = "log",
       .max_waiting_lines = kMaxWaitingLines,
       .write_patience = kWritePatience,
       .on_recovery = [](int64_t lost) {
         LogWarning("{} lines of this log were lost, because they could not be written", lost);
       }});
  background_writer = writer;
}

void CountLostLogLinesIn(const Metrics& metrics) {
  if (LineWriter* const writer = background_writer) {
    writer->CountLossesIn(metrics, "rekindle_log_lost_total",
                          "Lines of the log on standard error that could not be written.");
  }
}

void FinishLog(std::string_view last_words) {
  LineWriter* const writer = background_writer;
  if (writer != nullptr) writer->Flush(kBacklogPatience);
  if (last_words.empty()) return;
  Emit(std::string(last_words));
  if (writer != nullptr) writer->Flush(kLastWordsPatience);
}

}  // namespace rekindle
