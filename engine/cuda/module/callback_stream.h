#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "core/base/status.h"
#include "engine/cuda/module/handles.h"

namespace rekindle::cuda {

// Keeps a backend's first error, which every later callback receives. Thread-safe.
class FirstError {
 public:
  // Keeps `status` if it is the first error, and returns the first error so far.
  Status Update(const Status& status = OkStatus());

 private:
  std::mutex mutex_;
  Status status_;
};

// A CUDA stream with a thread that runs callbacks as the stream's work completes.
// cudaLaunchHostFunc would not do, because it holds up the stream, forbids CUDA calls, and is never
// called once the GPU has failed. One thread at a time may queue work. The destructor waits for
// every callback.
class CallbackStream {
 public:
  using Done = absl::AnyInvocable<void(Status)>;

  // `error` must outlive the stream.
  static StatusOr<std::unique_ptr<CallbackStream>> Create(int gpu, FirstError& error);
  CallbackStream(int gpu, Stream stream, FirstError& error);

  cudaStream_t stream() const { return stream_.get(); }

  // Calls `done` once the work now on the stream has finished or failed. Callbacks run in order.
  void WhenDone(Done done);

 private:
  struct Pending {
    Event event;  // It is null if the event could not be recorded.
    Done done;
  };

  StatusOr<Event> Record();
  void Complete(const std::stop_token& stop);

  const int gpu_;
  const Stream stream_;
  FirstError& error_;
  std::mutex mutex_;
  std::condition_variable_any added_;
  std::deque<Pending> pending_;
  std::vector<Event> spare_events_;
  std::jthread thread_;
};

}  // namespace rekindle::cuda
