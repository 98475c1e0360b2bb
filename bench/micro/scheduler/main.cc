// Times all that a Scheduler does for one step, while 256 requests run and 2,000 wait. That is
// taking in the last step's tokens, the store's answers and new requests, planning the next step,
// and reporting its load.
//
// Prompts are one of a few system prompts and then text of their own, and each request that ends
// is replaced. Hashing a new prompt is not timed, as an engine does it on the caller's thread.
#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <numeric>
#include <random>
#include <vector>

#include "engine/scheduler/scheduler.h"

namespace rekindle {
namespace {

constexpr int kRunning = 256;
constexpr int kWaiting = 2000;
constexpr int kVocab = 128'000;
constexpr int kSystemPrompts = 4;
constexpr int kSystemTokens = 512;
constexpr int kWarmUpSteps = 2000;
constexpr int kTimedSteps = 10'000;
constexpr absl::Duration kStepTime = absl::Milliseconds(6);
constexpr absl::Duration kTokenTime = absl::Microseconds(25);

SchedulerOptions Options() {
  SchedulerOptions options;
  options.vocab = kVocab;
  options.context_tokens = 32768;
  options.blocks = 20'000;
  options.block_bytes = 8 << 20;
  options.max_running = kRunning;
  options.max_waiting = kRunning + kWaiting;
  options.has_store = true;
  return options;
}

class Driver {
 public:
  explicit Driver(int tenants) : tenants_(tenants) {}

  // Returns the microseconds spent in the scheduler.
  double Step() {
    std::vector<Arrival> arrivals;
    for (; open_ < kRunning + kWaiting; ++open_) arrivals.push_back(NextArrival());
    std::vector<SampledToken> drawn(plan_.step ? plan_.step->slices.size() : 0);
    for (SampledToken& token : drawn) token.token = Between(0, kVocab - 1);
    now_ += kStepTime;
    if (plan_.step) {
      for (const Slice& slice : plan_.step->slices) now_ += std::ssize(slice.tokens) * kTokenTime;
    }

    const auto start = std::chrono::steady_clock::now();
    if (plan_.step) scheduler_.OnStep(std::move(drawn), now_);
    for (const StoreLookup& lookup : plan_.lookups) scheduler_.OnLookup(lookup.request, {}, now_);
    for (const BlockTransfer& store : plan_.stores) scheduler_.OnStore(store.id);
    for (auto& [request, keys] : arrivals) {
      scheduler_.Add(++last_id_, std::move(request), std::move(keys), now_);
    }
    plan_ = scheduler_.NextPlan(now_);
    load_ = scheduler_.DescribeLoad(now_);
    const std::chrono::duration<double, std::micro> took = std::chrono::steady_clock::now() - start;

    for (const auto& [id, event] : plan_.events) {
      REKINDLE_CHECK(!std::holds_alternative<Failed>(event));
      if (std::holds_alternative<Finished>(event)) --open_;
    }
    return took.count();
  }

  const EngineLoad& load() const { return load_; }

 private:
  using Arrival = std::pair<GenerateRequest, std::vector<BlockKey>>;

  int Between(int low, int high) { return std::uniform_int_distribution(low, high)(random_); }

  Arrival NextArrival() {
    GenerateRequest request;
    request.tenant = fmt::format("tenant-{}", Between(1, tenants_));
    request.prompt.assign(kSystemTokens, Between(1, kSystemPrompts));
    for (int i = Between(100, 3000); i > 0; --i) request.prompt.push_back(Between(0, kVocab - 1));
    request.sampling.max_tokens = Between(50, 550);
    request.sampling.stop_tokens = {0};
    std::vector<BlockKey> keys;
    ExtendBlockKeys(request.tenant, request.salt, request.prompt, keys);
    return {std::move(request), std::move(keys)};
  }

  const int tenants_;
  Scheduler scheduler_{Options()};
  std::mt19937 random_{1};
  absl::Time now_ = absl::UnixEpoch();
  SchedulerPlan plan_;
  EngineLoad load_;
  RequestId last_id_ = 0;
  int open_ = 0;
};

void Measure(int tenants) {
  Driver driver(tenants);
  for (int i = 0; i < kWarmUpSteps; ++i) driver.Step();
  std::vector<double> times_us;
  double running = 0;
  double waiting = 0;
  while (times_us.size() < kTimedSteps) {
    times_us.push_back(driver.Step());
    running += driver.load().running;
    waiting += driver.load().waiting;
  }
  std::ranges::sort(times_us);
  fmt::print(
      "{} tenants, {:.0f} running, {:.0f} waiting: mean {:.0f} us, median {:.0f}, p99 {:.0f}\n",
      tenants, running / kTimedSteps, waiting / kTimedSteps,
      std::reduce(times_us.begin(), times_us.end()) / kTimedSteps, times_us[kTimedSteps / 2],
      times_us[kTimedSteps * 99 / 100]);
}

}  // namespace
}  // namespace rekindle

int main() {
  for (const int tenants : {1, 16}) rekindle::Measure(tenants);
}
