#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "core/base/event_loop.h"

namespace rekindle {

// Since the run's start. absl::Time's arithmetic is a library call, and there are billions.
using Nanos = int64_t;

inline Nanos ToNanos(absl::Duration duration) { return absl::ToInt64Nanoseconds(duration); }
inline Nanos SecondsToNanos(double seconds) { return static_cast<Nanos>(seconds * 1e9); }

// The virtual clock. Tasks run in order of time, and those of one time in the order given.
class VirtualClock {
 public:
  Nanos now() const { return now_; }
  absl::Time time() const { return absl::FromUnixNanos(now_); }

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

  // Runs one task. False if there is none.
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
  std::vector<Entry> heap_;
  std::vector<Task> tasks_;
  std::vector<size_t> free_slots_;
  std::deque<Task> due_;
};

// A resource that serves one piece of work at a time, in order: a link, a disk or a GPU.
class FifoResource {
 public:
  // When work that takes `duration`, and is asked for at `now`, will be done.
  Nanos Reserve(Nanos now, Nanos duration) {
    busy_ += duration;
    return free_at_ = std::max(free_at_, now) + duration;
  }
  Nanos Backlog(Nanos now) const { return std::max<Nanos>(0, free_at_ - now); }
  // Of all the time up to `now`.
  Nanos Busy(Nanos now) const { return busy_ - Backlog(now); }

 private:
  Nanos free_at_ = 0;
  Nanos busy_ = 0;
};

}  // namespace rekindle
