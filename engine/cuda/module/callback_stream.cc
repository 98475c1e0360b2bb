#include "engine/cuda/module/callback_stream.h"

#include <system_error>
#include <utility>

namespace rekindle::cuda {

Status FirstError::Update(const Status& status) {
  const std::lock_guard lock(mutex_);
  status_.Update(status);
  return status_;
}

StatusOr<std::unique_ptr<CallbackStream>> CallbackStream::Create(int gpu, FirstError& error) {
  ASSIGN_OR_RETURN(Stream stream, NewStream());
  try {
    return std::make_unique<CallbackStream>(gpu, std::move(stream), error);
  } catch (const std::system_error& failure) {
    return ResourceExhausted("cannot start a thread: {}", failure.what());
  }
}

CallbackStream::CallbackStream(int gpu, Stream stream, FirstError& error)
    : gpu_(gpu),
      stream_(std::move(stream)),
      error_(error),
      thread_([this](const std::stop_token& stop) { Complete(stop); }) {}

StatusOr<Event> CallbackStream::Record() {
  Event event;
  if (const std::lock_guard lock(mutex_); !spare_events_.empty()) {
    event = std::move(spare_events_.back());
    spare_events_.pop_back();
  }
  if (!event) {
    ASSIGN_OR_RETURN(event, NewEvent());
  }
  RETURN_IF_ERROR(Check(cudaEventRecord(event.get(), stream()), "recording an event"));
  return event;
}

void CallbackStream::WhenDone(Done done) {
  StatusOr<Event> event = Record();
  error_.Update(event.status()).IgnoreError();
  const std::lock_guard lock(mutex_);
  pending_.push_back({event.ok() ? *std::move(event) : nullptr, std::move(done)});
  added_.notify_one();
}

void CallbackStream::Complete(const std::stop_token& stop) {
  error_.Update(UseGpu(gpu_)).IgnoreError();
  std::unique_lock lock(mutex_);
  while (added_.wait(lock, stop, [this] { return !pending_.empty(); })) {
    auto [event, done] = std::move(pending_.front());
    pending_.pop_front();
    lock.unlock();
    // This waits even after an error, because the callback may free memory that a copy still uses.
    const cudaError_t result =
        event ? cudaEventSynchronize(event.get()) : cudaStreamSynchronize(stream());
    std::exchange(done, nullptr)(error_.Update(Check(result, "running on the GPU")));
    lock.lock();
    if (event) spare_events_.push_back(std::move(event));
  }
}

}  // namespace rekindle::cuda
