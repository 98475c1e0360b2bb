// Replays a trace against one cache of full 512-token blocks, with the production eviction
// policies. The cache starts empty and serves each request instantly. Requests with the same time
// are served in the order of the file.
#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <string_view>
#include <vector>

#include "absl/strings/numbers.h"
#include "agent/cache/shared/backdating.h"
#include "agent/cache/tiers/block_table.h"
#include "bench/micro/exit_code.h"
#include "core/base/file.h"
#include "engine/kv/retention/lru_guard.h"
#include "tools/workload/prompt.h"
#include "tools/workload/trace.h"
#include "tools/workload/trace_formats.h"

namespace rekindle {
namespace {

enum class Kind : uint8_t { kLru, kAdaptive, kAdaptiveFlash, kAdaptiveShared };

struct Result {
  double hit_percent = 0;
  int64_t written_blocks = 0;
};

PrefixUse PrefixUseOf(const TraceFileRow& row) {
  PrefixUse use;
  uint64_t hash = 0;
  for (const uint64_t id : row.block_ids) {
    if (std::ssize(use.keys) == row.input_tokens / kTraceBlockTokens) break;
    hash = MixBits(hash, id);
    std::memcpy(use.keys.emplace_back().bytes.data(), &hash, sizeof hash);
  }
  use.prompt_blocks = static_cast<int>(use.keys.size());
  use.ending = row.calls_tool ? RequestEnding::kToolCall : RequestEnding::kStop;
  return use;
}

Result Replay(const std::vector<TraceFileRow>& rows, int capacity, Kind kind) {
  ReuseModel model(kNodeAnchors, kTraceBlockTokens);
  LruGuard guard(model, /*is_last_tier=*/true, CacheShape(), kTraceBlockTokens);
  Backdater backdater(model, CacheShape(), kTraceBlockTokens, absl::InfiniteDuration());
  absl::Time now = absl::InfinitePast();
  const bool is_shared = kind == Kind::kAdaptiveShared;
  BlockTable table(kind == Kind::kLru || is_shared ? NewLruPolicy()
                                                   : NewAdaptivePolicy(guard, now));
  // A chain's blocks are a step apart, and requests leave room for that between them.
  const absl::Duration step = is_shared ? kFileTimeStep : absl::Nanoseconds(1);
  const absl::Duration gap = is_shared ? absl::Milliseconds(1) : absl::Microseconds(10);
  Result result;
  int64_t tokens = 0;
  int64_t hit_tokens = 0;
  for (const TraceFileRow& row : rows) {
    now = std::max(absl::UnixEpoch() + row.time, now + gap);
    const PrefixUse use = PrefixUseOf(row);
    tokens += row.input_tokens;
    guard.OnLookup(use.keys, absl::ToUnixNanos(now));
    for (const BlockKey& key : use.keys) {
      if (!table.Find(key)) break;
      hit_tokens += kTraceBlockTokens;
    }

    int64_t wanted = std::ssize(use.keys);
    if (kind == Kind::kAdaptiveFlash && table.size() >= capacity) {
      const int worthwhile = table.BlocksWorthWriting(model.Predict(use.keys, use.tenant, now));
      if (guard.MaySkip(use.keys, worthwhile)) wanted = worthwhile;
    }
    const ReuseForecast forecast = model.Observe(use, now).forecast;
    const Backdating backdating = is_shared ? backdater.OnEnd(use, forecast, now) : Backdating();
    for (int64_t i = 0; i < std::ssize(use.keys); ++i) {
      absl::Time used = now - backdating.Of(i) - i * step;
      std::optional<int> block = table.Find(use.keys[i]);
      if (block && is_shared) used = std::max(used, table.used(*block));
      if (!block && i >= wanted) {
        guard.OnSkip(use.keys[i], absl::ToUnixNanos(now));
        continue;
      }
      if (!block) {
        table.Unpin(*(block = table.Add(use.keys[i], now)));
        ++result.written_blocks;
      }
      table.Use(*block, used, forecast.ClassOf(i));
    }
    guard.OnEnd(use, absl::ToUnixNanos(now));
    while (table.size() > capacity) {
      const int victim = table.TakeVictim().value_or(0);
      if (is_shared) backdater.SetTurnover(now - table.used(victim), now);
      table.Remove(victim);
    }
  }
  result.hit_percent = 100.0 * static_cast<double>(hit_tokens) / static_cast<double>(tokens);
  return result;
}

Status Run(std::span<char*> arguments) {
  if (arguments.size() < 2) return InvalidArgument("usage: bench_retention TRACE BLOCKS...");
  ASSIGN_OR_RETURN(const std::string text, ReadFile(arguments[0]));
  ASSIGN_OR_RETURN(std::vector<TraceFileRow> rows, ParseRows(text));
  std::ranges::stable_sort(rows, {}, &TraceFileRow::time);
  if (rows.empty()) return InvalidArgument("{} has no requests", arguments[0]);
  fmt::print("| Blocks | LRU | Adaptive | On flash | Its writes, of LRU's | Shared volume |\n");
  for (const char* size : arguments.subspan(1)) {
    int blocks = 0;
    if (!absl::SimpleAtoi(size, &blocks) || blocks < 1) {
      return InvalidArgument("\"{}\" is not a number of blocks", size);
    }
    const Result lru = Replay(rows, blocks, Kind::kLru);
    const Result flash = Replay(rows, blocks, Kind::kAdaptiveFlash);
    fmt::print("| {} | {:.1f} | {:.1f} | {:.1f} | {:.0f}% | {:.1f} |\n", blocks, lru.hit_percent,
               Replay(rows, blocks, Kind::kAdaptive).hit_percent, flash.hit_percent,
               100.0 * static_cast<double>(flash.written_blocks) /
                   static_cast<double>(std::max<int64_t>(lru.written_blocks, 1)),
               Replay(rows, blocks, Kind::kAdaptiveShared).hit_percent);
  }
  return OkStatus();
}

}  // namespace
}  // namespace rekindle

int main(int argc, char** argv) {
  return rekindle::ExitCode(rekindle::Run({argv + 1, argv + argc}));
}
