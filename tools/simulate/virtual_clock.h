// Simulated time, and resources that take some of it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "core/base/event_loop.h"

namespace rekindle {

// A duration, or a time since the run's start, in nanoseconds. A run does billions of sums with
// these, and each sum of absl::Time would be a library call.
using Nanos = int64_t;

inline Nanos ToNanos(absl::Duration duration) { return absl::ToInt64Nanoseconds(duration); }
inline Nanos SecondsToNanos(double seconds) { return static_cast<Nanos>(seconds * 1e9); }

// Runs tasks in order of their times, and jumps from each time to the next. Tasks with the same
// time run in the order that they were given. Not thread-safe.
class VirtualClock {
 public:
  Nanos now() const { return now_; }
  absl::Time time() const { return absl::FromUnixNanos(now_); }

  // A time in the past counts as the present.
  void At(Nanos time, Task task) {
    if (time <= now_) return due_.push_back(std::move(task));
    if (free_slots_.empty()) {
      free_slots_.push_back(tasks_.size());
      tasks_.emplace_back();
    }
    tasks_[free_slots_.back()] = std::move(task);
    heap_.push_back({time, ++given_, free_slots_.back()});
    free_slots_.pop_back();
    std::ranges::push_heap(heap_, Later());
  }
  void After(Nanos delay, Task task) { At(now_ + delay, std::move(task)); }

  // Runs one task. Returns false if there is none.
  bool RunNext() {
    Task task;
    if (!heap_.empty() && (due_.empty() || heap_.front().time == now_)) {
      std::ranges::pop_heap(heap_, Later());
      now_ = heap_.back().time;
      task = std::move(tasks_[heap_.back().slot]);
      free_slots_.push_back(heap_.back().slot);
      heap_.pop_back();
    } else if (!due_.empty()) {
      task = std::move(due_.front());
      due_.pop_front();
    } else {
      return false;
    }
    task();
    return true;
  }

 private:
  struct Entry {
    Nanos time = 0;
    int64_t order = 0;
    size_t slot = 0;
  };
  struct Later {
    bool operator()(const Entry& a, const Entry& b) const {
      return a.time != b.time ? a.time > b.time : a.order > b.order;
    }
  };

  Nanos now_ = 0;
  int64_t given_ = 0;
  // Future tasks stay in `tasks_`, so that the heap moves only small entries.
  std::vector<Entry> heap_;
  std::vector<Task> tasks_;
  std::vector<size_t> free_slots_;
  std::deque<Task> due_;  // Tasks that were given for the present skip the heap.
};

// A resource that serves one piece of work at a time, in order: a link, a disk or a GPU.
class FifoResource {
 public:
  // Queues work that takes `duration`, and returns when it will be done.
  Nanos Reserve(Nanos now, Nanos duration) {
    busy_ += duration;
    return free_at_ = std::max(free_at_, now) + duration;
  }
  Nanos Backlog(Nanos now) const { return std::max<Nanos>(0, free_at_ - now); }
  // Returns how much of the time up to `now` it has been working.
  Nanos Busy(Nanos now) const { return busy_ - Backlog(now); }

 private:
  Nanos free_at_ = 0;
  Nanos busy_ = 0;
};

}  // namespace rekindle
