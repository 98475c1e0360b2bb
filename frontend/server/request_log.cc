#include "frontend/server/request_log.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

#include "absl/time/clock.h"
#include "core/base/log.h"
#include "frontend/json/json.h"

namespace rekindle {
namespace {

constexpr size_t kMaxWaitingLines = 65536;
constexpr absl::Duration kFlushTimeout = absl::Seconds(5);

std::string Line(const RequestLogEntry& entry) {
  std::vector<std::string> engines(entry.engines.size());
  std::ranges::transform(entry.engines, engines.begin(), QuoteJson);
  const Usage& work = entry.work;
  std::string sources = fmt::format(R"("computed":{})", work.computed_tokens);
  for (const Tier tier : kTiers) {
    sources += fmt::format(R"(,"{}":{})", TierName(tier), work.cached_tokens[tier]);
  }
  const auto seconds = [](absl::Duration time) {
    return fmt::format("{:.6f}", absl::ToDoubleSeconds(time));
  };
  return fmt::format(
      R"({{"time":"{}","id":{},"tenant":{},"pool":{},"model":{},"status":{},"engines":[{}],)"
      R"("prompt_tokens":{},"cached_tokens":{},"output_tokens":{},"tokens_by_source":{{{}}},)"
      R"("ttft_s":{},"duration_s":{},"device_s":{{"prefill":{:.6f},"restore":{:.6f},)"
      R"("decode":{:.6f}}},"cost_dollars":{:.6g}}})"
      "\n",
      absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::Now(), absl::UTCTimeZone()),
      QuoteJson(entry.id), QuoteJson(entry.tenant), QuoteJson(entry.labels.pool),
      QuoteJson(entry.labels.model), entry.status, fmt::join(engines, ","), entry.prompt_tokens,
      entry.cached_tokens, entry.output_tokens, sources, entry.ttft ? seconds(*entry.ttft) : "null",
      seconds(entry.duration), work.device.prefill_s, work.device.restore_s, work.device.decode_s,
      work.dollars);
}

StatusOr<int> OpenForAppending(const std::string& file, int flags) {
  const int descriptor =
      open(file.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | flags, 0640);
  if (descriptor < 0) return ErrnoError(errno, "cannot open the request log " + file);
  return descriptor;
}

std::string NameOf(const std::string& file) { return file.empty() ? "standard output" : file; }

}  // namespace

StatusOr<std::shared_ptr<RequestLog>> RequestLog::Open(const std::string& file) {
  int descriptor = STDOUT_FILENO;
  if (!file.empty()) {
    ASSIGN_OR_RETURN(descriptor, OpenForAppending(file, 0));
  }
  return std::make_shared<RequestLog>(file, descriptor);
}

RequestLog::RequestLog(const std::string& file, int descriptor)
    : file_(file),
      descriptor_(descriptor),
      writer_(descriptor, {.thread_name = "request-log",
                           .max_waiting_lines = kMaxWaitingLines,
                           .on_loss = [name = NameOf(file)](std::string_view cause) {
                             LogError("the request log is losing lines: {}: {}", name, cause);
                           }}) {}

RequestLog::~RequestLog() {
  if (const size_t unwritten = writer_.Flush(kFlushTimeout); unwritten > 0) {
    LogError("{} did not take the request log's last {} lines", NameOf(file_), unwritten);
  }
}

void RequestLog::CountLossesIn(const Metrics& metrics) {
  writer_.CountLossesIn(metrics, "rekindle_request_log_lost_total",
                        "Lines of the request log that could not be written.");
}

void RequestLog::Write(const RequestLogEntry& entry) { writer_.Write(Line(entry)); }

void RequestLog::Reopen() {
  if (file_.empty()) return LogInfo("the request log is standard output, so it is not reopened");
  // Without O_NONBLOCK, opening a named pipe would wait for a reader.
  const StatusOr<int> fresh = OpenForAppending(file_, O_NONBLOCK);
  if (!fresh.ok()) return LogError("{}; keeping the file that is open", Message(fresh.status()));
  // This swaps the file in one step, so each line goes whole to the old one or to the new.
  dup3(*fresh, descriptor_, O_CLOEXEC);
  close(*fresh);
  LogInfo("reopened the request log {}", file_);
}

}  // namespace rekindle
