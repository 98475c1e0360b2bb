#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/cpu/layout.h"

namespace rekindle::cpu {

// Runs the parallel loops of a forward pass. They are short: hundreds of them take a few
// milliseconds.
//
// Each thread starts on its own share of consecutive tasks, which keeps its reads sequential, and
// then steals from the far ends of the other shares. A loop ends when its tasks are done, not when
// every thread has taken part. So a thread that the system is not running delays nobody, unless it
// lost its core in the middle of a task. Waiting threads spin for some microseconds, and then
// sleep.
class WorkerPool {
 public:
  // `thread` is below threads(), and no two calls with the same `thread` run at once.
  using Body = absl::FunctionRef<void(int task, int thread)>;

  // The caller of Run() counts as one of `threads`. Throws if the system refuses a thread.
  explicit WorkerPool(int threads);
  WorkerPool(const WorkerPool&) = delete;
  WorkerPool& operator=(const WorkerPool&) = delete;

  int threads() const { return static_cast<int>(shares_.size()); }

  // Fewer tasks than this would leave some threads idle at the end of a loop.
  int balanced_tasks() const { return 4 * threads(); }

  // Calls `body` once for each task in [0, tasks), and returns when all those calls have. Only one
  // thread may call this at a time.
  void Run(int tasks, Body body);
  // Calls `body` for each index in [0, count), with `per_task` consecutive ones in each task.
  void ForEach(int count, int per_task, absl::FunctionRef<void(int index)> body);
  // This is ForEach() for work of about one pass over a row of activations.
  void ForEachRow(int rows, absl::FunctionRef<void(int row)> body);

 private:
  struct alignas(8) Range {
    int32_t begin;
    int32_t end;
  };
  struct alignas(kCacheLineBytes) Share {
    std::atomic<Range> unclaimed{Range{0, 0}};
  };

  // Lets threads sleep until a condition on sequentially consistent atomics holds. While nobody
  // sleeps, Notify() costs one load.
  class Notifier {
   public:
    void SleepUntil(absl::FunctionRef<bool()> condition);
    void Notify();

   private:
    std::atomic<int> sleepers_ = 0;
    std::mutex mutex_;
    std::condition_variable wake_;
  };

  static std::optional<int> Claim(Share& share, bool from_front);
  void RunTasks(int thread);
  void Work(int thread, const std::stop_token& stop);

  std::vector<Share> shares_;
  // A thread reads this only while it holds a claimed task, which keeps the loop from ending.
  alignas(kCacheLineBytes) const Body* body_ = nullptr;
  std::atomic<uint64_t> loops_started_ = 0;
  alignas(kCacheLineBytes) std::atomic<int> unfinished_ = 0;
  alignas(kCacheLineBytes) Notifier started_;
  Notifier finished_;
  std::vector<std::jthread> workers_;
};

}  // namespace rekindle::cpu
