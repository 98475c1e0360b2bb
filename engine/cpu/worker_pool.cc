#include "engine/cpu/worker_pool.h"

#include <hwy/cache_control.h>

#include <algorithm>
#include <chrono>

namespace rekindle::cpu {
namespace {

// How long a waiting thread spins before it sleeps. This is longer than the gaps between a step's
// loops, and about what it costs to sleep and be woken.
constexpr std::chrono::microseconds kSpinTime(100);
constexpr int kPausesPerRound = 64;

enum class SpinMode { kKeepCore, kOfferCore };

// Whether `condition` came true within kSpinTime.
bool SpinUntil(absl::FunctionRef<bool()> condition, SpinMode mode) {
  std::optional<std::chrono::steady_clock::time_point> deadline;
  while (true) {
    for (int i = 0; i < kPausesPerRound; ++i) {
      if (condition()) return true;
      hwy::Pause();
    }
    const auto now = std::chrono::steady_clock::now();
    if (!deadline) deadline = now + kSpinTime;
    if (now > *deadline) return false;
    if (mode == SpinMode::kOfferCore) std::this_thread::yield();
  }
}

}  // namespace

void WorkerPool::Notifier::SleepUntil(absl::FunctionRef<bool()> condition) {
  std::unique_lock lock(mutex_);
  ++sleepers_;
  wake_.wait(lock, condition);
  --sleepers_;
}

void WorkerPool::Notifier::Notify() {
  if (sleepers_ == 0) return;
  // Once the mutex comes free, any thread that has counted itself as a sleeper is really waiting.
  { const std::lock_guard lock(mutex_); }
  wake_.notify_all();
}

WorkerPool::WorkerPool(int threads) : shares_(threads) {
  for (int thread = 1; thread < threads; ++thread) {
    workers_.emplace_back([this, thread](const std::stop_token& stop) { Work(thread, stop); });
  }
}

void WorkerPool::Run(int tasks, Body body) {
  if (tasks <= 1 || workers_.empty()) {
    for (int task = 0; task < tasks; ++task) body(task, 0);
    return;
  }
  body_ = &body;
  unfinished_.store(tasks, std::memory_order_relaxed);
  const auto bound = [&](int64_t thread) {
    return static_cast<int32_t>(DivideUp<int64_t>(thread * tasks, threads()));
  };
  for (int thread = 0; thread < threads(); ++thread) {
    shares_[thread].unclaimed.store({bound(thread), bound(thread + 1)}, std::memory_order_release);
  }
  ++loops_started_;
  started_.Notify();

  RunTasks(0);
  // Yielding here could stall the whole step for another program's time slice.
  const auto done = [this] { return unfinished_ == 0; };
  if (!SpinUntil(done, SpinMode::kKeepCore)) finished_.SleepUntil(done);
}

void WorkerPool::ForEach(int count, int per_task, absl::FunctionRef<void(int index)> body) {
  if (count == 0) return;
  Run(DivideUp(count, per_task), [&](int task, int /*thread*/) {
    const int end = std::min(count, (task + 1) * per_task);
    for (int index = task * per_task; index < end; ++index) body(index);
  });
}

void WorkerPool::ForEachRow(int rows, absl::FunctionRef<void(int row)> body) {
  // Fewer rows than this take less time than handing them to another thread does.
  constexpr int kLeastRows = 4;
  ForEach(rows, std::clamp(DivideUp(rows, threads()), kLeastRows, kTileRows), body);
}

std::optional<int> WorkerPool::Claim(Share& share, bool from_front) {
  Range range = share.unclaimed.load(std::memory_order_relaxed);
  while (range.begin < range.end) {
    const Range rest =
        from_front ? Range{range.begin + 1, range.end} : Range{range.begin, range.end - 1};
    if (share.unclaimed.compare_exchange_weak(range, rest)) {
      return from_front ? range.begin : rest.end;
    }
  }
  return std::nullopt;
}

void WorkerPool::RunTasks(int thread) {
  int finished = 0;
  for (int i = 0; i < threads(); ++i) {
    Share& share = shares_[(thread + i) % threads()];
    while (const std::optional<int> task = Claim(share, i == 0)) {
      (*body_)(*task, thread);
      ++finished;
    }
  }
  if (finished > 0 && (unfinished_ -= finished) == 0) finished_.Notify();
}

void WorkerPool::Work(int thread, const std::stop_token& stop) {
  const std::stop_callback on_stop(stop, [this] {
    ++loops_started_;
    started_.Notify();
  });
  uint64_t seen = 0;
  const auto called = [&] { return loops_started_ != seen; };
  while (true) {
    if (!SpinUntil(called, SpinMode::kOfferCore)) started_.SleepUntil(called);
    seen = loops_started_;
    if (stop.stop_requested()) return;
    RunTasks(thread);
  }
}

}  // namespace rekindle::cpu
