// Times Placer::Place() among 1,000 engines whose caches are full, and measures the directory's
// memory.
//
// The nodes are those of the `h100` profile. Every prompt is one of a few system prompts, which
// every tier of every node holds, followed by a session's own text. Reports arrive between
// placements. With the argument `state` or `window`, the model has Qwen3.5-27B's or Gemma-4-31B's
// number of pages in a checkpoint, and each system prompt and session ends with one.
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <ctime>
#include <deque>
#include <fstream>
#include <string_view>
#include <vector>

#include "controller/placement/placer.h"
#include "tools/workload/prompt.h"

namespace rekindle {
namespace {

constexpr int kAgents = 125;
constexpr int kEngines = 8;  // The engines of each agent.
constexpr int64_t kBlockBytes = int64_t{131'072} * kBlockTokens;
constexpr int kDeviceBlocks = 55'000'000'000 / kBlockBytes;
constexpr int kHostBlocks = 512'000'000'000 / kBlockBytes;
constexpr int kNvmeBlocks = 4'000'000'000'000 / kBlockBytes;

constexpr int kPromptTokens = 8000;
constexpr int kPromptBlocks = kPromptTokens / kBlockTokens;
constexpr int kSystemPrompts = 4;
constexpr int kSystemBlocks = 32;
constexpr int kSessionBlocks = 85;  // The rest of a prompt is new.
// The most sessions of an agent. They are numbered from the most recent, which nearer tiers hold
// too.
constexpr int kSessions = kNvmeBlocks / kSessionBlocks;

constexpr int kPlacements = 20'000;
constexpr int kReportsPerPlacement = 10;
// This many placements keep their reservations at a time, as if their reports had not yet come.
constexpr size_t kUnsettled = 100;

BlockKey KeyOf(uint64_t text, int block) {
  BlockKey key;
  const uint64_t bits = MixBits(MixBits(0, text), block);
  std::memcpy(key.bytes.data(), &bits, sizeof bits);
  return key;
}

uint64_t SessionText(int agent, int session) {
  return kSystemPrompts + uint64_t{kSessions} * agent + session;
}

int64_t ResidentBytes() {
  int64_t size = 0;
  int64_t resident = 0;
  std::ifstream("/proc/self/statm") >> size >> resident;
  return resident * sysconf(_SC_PAGESIZE);
}

double Microseconds(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return 1e6 * static_cast<double>(time.tv_sec) + 1e-3 * static_cast<double>(time.tv_nsec);
}

class Cluster {
 public:
  explicit Cluster(const CacheShape& shape) : shape_(shape) {
    for (int agent = 0; agent < kAgents; ++agent) {
      Fill(agent, Tier::kNvme, 0, 0, 1, kNvmeBlocks);
      Fill(agent, Tier::kHost, 0, 0, 1, kHostBlocks);
      for (int i = 0; i < kEngines; ++i) Fill(agent, Tier::kDevice, i, i, kEngines, kDeviceBlocks);
    }
  }

  Placer& placer() { return placer_; }

  // Lets some time pass, and delivers reports. Each report evicts a random block and stores it
  // again.
  absl::Time Advance() {
    now_ += absl::Milliseconds(1);
    for (int i = 0; i < kReportsPerPlacement; ++i) {
      const int agent = Below(kAgents);
      AgentReport report = ReportOf(Below(kEngines));
      for (int change = 0; change < 16; ++change) {
        const BlockKey key =
            KeyOf(SessionText(agent, Below(kNvmeBlocks / PagesOf(kSessionBlocks) - 2)),
                  Below(kSessionBlocks));
        report.changes.push_back({key, Tier::kNvme, false});
        report.changes.push_back({key, Tier::kNvme, true});
      }
      placer_.Apply(agent, report, now_);
    }
    return now_;
  }

  // Returns a prompt whose session is on a device, in host memory, on NVMe or new, each with equal
  // chance.
  std::vector<BlockKey> NextPrompt() {
    const int kind = Below(4);
    const std::array blocks = {kEngines * (kDeviceBlocks - kSystemPrompts * PagesOf(kSystemBlocks)),
                               kHostBlocks, kNvmeBlocks};
    const uint64_t text =
        kind == 3 ? MixBits(2, ++draws_)
                  : SessionText(Below(kAgents), Below(blocks[kind] / PagesOf(kSessionBlocks)));
    const uint64_t question = MixBits(2, ++draws_);
    std::vector<BlockKey> keys(kPromptBlocks);
    for (int i = 0; i < kPromptBlocks; ++i) {
      const int own = i - kSystemBlocks;
      keys[i] = own < 0 ? KeyOf(text % kSystemPrompts, i)
                        : KeyOf(own < kSessionBlocks ? text : question, own);
    }
    return keys;
  }

 private:
  int PagesOf(int blocks) const {
    return blocks + shape_.window_tokens / kBlockTokens * shape_.window_pages + shape_.state_pages;
  }
  double Random() { return UnitInterval(MixBits(1, ++draws_)); }
  int Below(int limit) { return static_cast<int>(Random() * limit); }

  AgentReport ReportOf(int engine) {
    EngineLoad load;
    load.ready = true;
    load.running = 10 + Below(20);
    load.waiting = Below(2);
    load.max_running = 256;
    load.shape = shape_;
    load.block_bytes = kBlockBytes;
    load.blocks = kDeviceBlocks;
    load.pinned_blocks = load.running * kPromptBlocks;
    load.step_time = {6.55e-3, 2.02e-5, 4.83e-8, 9.4e-10};
    load.longest_prefill_s = load.backlog_s = 0.3 * Random();
    load.decode_step_s = 0.015;
    load.prefill_budget_s = 0.035;
    load.utilisation = 0.5 + 0.3 * Random();
    load.expected_output_tokens = 300;
    load.cached_fraction = 0.7;
    load.host_link.bytes_per_s = 42e9;
    PerTier<Link> links;
    const auto queued = [this] { return Below(200) * kBlockBytes; };
    links[Tier::kNvme] = {25e9, queued(), true};
    links[Tier::kShared] = {10e9, queued(), true};
    links[Tier::kPeer] = {25e9, queued(), true};
    return {EngineReport{engine, load}, {}, links};
  }

  // Fills a tier with the system prompts, and then with every `stride`th session.
  void Fill(int agent, Tier tier, int engine, int first, int stride, size_t blocks) {
    AgentReport report = ReportOf(engine);
    const auto add = [&](uint64_t text, int count) {
      std::vector<BlockKey> keys(count);
      for (int i = 0; i < count; ++i) keys[i] = KeyOf(text, i);
      for (const ChainPage& page : ChainPages(shape_, keys, std::array{count})) {
        if (report.changes.size() < blocks) report.changes.push_back({page.key, tier, true});
      }
    };
    for (int text = 0; text < kSystemPrompts; ++text) add(text, kSystemBlocks);
    for (int session = first; report.changes.size() < blocks; session += stride) {
      add(SessionText(agent, session), kSessionBlocks);
    }
    placer_.Apply(agent, report, now_);
  }

  const CacheShape shape_;
  uint64_t draws_ = 0;
  absl::Time now_ = absl::UnixEpoch();
  LeastCostPolicy policy_;
  Placer placer_{policy_};
};

void PrintTimes(const char* clock, std::vector<double>& times) {
  std::ranges::sort(times);
  fmt::print("a placement, {} time: median {:.0f} us, p99 {:.0f} us\n", clock,
             times[times.size() / 2], times[times.size() * 99 / 100]);
}

void Run(const CacheShape& shape) {
  const int64_t resident_before = ResidentBytes();
  Cluster cluster(shape);
  Placer& placer = cluster.placer();
  const auto entries = static_cast<double>(placer.directory().entries());
  fmt::print("{} engines, {:.0f} entries: {:.1f} bytes each, {:.1f} by resident memory\n",
             placer.ready_engines(), entries,
             static_cast<double>(placer.directory().bytes()) / entries,
             static_cast<double>(ResidentBytes() - resident_before) / entries);

  std::vector<double> wall_us;
  std::vector<double> thread_us;
  std::deque<Placement> unsettled;
  while (wall_us.size() < kPlacements) {
    const absl::Time now = cluster.Advance();
    const std::vector<BlockKey> keys = cluster.NextPrompt();
    const double thread_start = Microseconds(CLOCK_THREAD_CPUTIME_ID);
    const double wall_start = Microseconds(CLOCK_MONOTONIC);
    unsettled.push_back(placer.Place(keys, {kPromptTokens, 1000, {}}, now).value());
    wall_us.push_back(Microseconds(CLOCK_MONOTONIC) - wall_start);
    thread_us.push_back(Microseconds(CLOCK_THREAD_CPUTIME_ID) - thread_start);
    if (unsettled.size() < kUnsettled) continue;
    placer.Unreserve(unsettled.front());
    unsettled.pop_front();
  }
  PrintTimes("wall", wall_us);
  PrintTimes("thread", thread_us);
}

}  // namespace
}  // namespace rekindle

int main(int argc, char** argv) {
  const std::string_view model = argc > 1 ? argv[1] : "";
  if (argc > 2 || (argc == 2 && model != "state" && model != "window")) {
    fmt::print(stderr, "usage: bench_placement [state|window]\n");
    return 2;
  }
  rekindle::CacheShape shape;
  if (model == "state") shape = {.state_pages = 38};
  if (model == "window") shape = {.window_pages = 10, .window_tokens = 1024};
  rekindle::Run(shape);
}
