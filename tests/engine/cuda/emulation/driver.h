// Holds the state behind the emulated CUDA libraries.
//
// Streams run as late and as far out of order as CUDA allows. Nothing runs until a thread waits.
// That thread then keeps running the newest operation that no stream or event holds back, and stops
// as soon as its wait is over.
#pragma once

#include <cuda_runtime_api.h>

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tests/engine/cuda/emulation/emulation.h"

namespace rekindle::emulation {

struct Queue;

// A point in a stream, which is reached when all earlier operations have run. A default mark is
// always reached.
struct Mark {
  bool Reached() const;

  std::shared_ptr<const Queue> queue;
  int64_t operations = 0;
};

struct Operation {
  std::function<std::string()> run = nullptr;  // Returns a fault's description, or an empty string.
  bool is_copy = false;
  Mark after = {};
  int64_t serial = 0;
};

struct Queue {
  Mark End(std::shared_ptr<const Queue> self) const {
    return {std::move(self), completed + std::ssize(waiting)};
  }

  int gpu = 0;
  std::deque<Operation> waiting;  // The first operation may be running.
  int64_t completed = 0;
  std::optional<std::vector<Operation>> captured;  // It is set while the stream captures a graph.
  bool capture_is_spoiled = false;
};

struct Allocation {
  size_t size_bytes = 0;
  int gpu = 0;
  bool on_device = false;
  bool portable = false;
};

struct GpuState {
  GpuModel model;
  cudaError_t error = cudaSuccess;
  int operations_until_failure = -1;
  std::map<const void*, int> allowed_shared_bytes;
};

// The emulated machine. Callers must hold `mutex` for every member.
struct Driver {
  using Lock = std::unique_lock<std::mutex>;

  static Driver& Get();

  // The calling thread's GPU, and the stream that it is capturing. A new thread has no GPU here.
  // CUDA would give it GPU 0, which hides a missing cudaSetDevice() on a machine with one GPU.
  static thread_local int current_gpu;
  static thread_local Queue* capturing;

  // Prints `why` on standard error, and returns `error`.
  static cudaError_t Refuse(cudaError_t error, std::string_view why);

  void Reset(const Machine& machine);

  // Enter() checks that this thread may call CUDA at all. EnterOutsideCapture() also checks that it
  // may make a call that allocates or waits.
  cudaError_t Enter() const;
  cudaError_t EnterOutsideCapture() const;

  cudaError_t Submit(cudaStream_t stream, Operation operation);
  cudaError_t Await(Lock& lock, int gpu, const std::function<bool()>& is_over);
  cudaError_t AwaitIdle(Lock& lock, int gpu);

  // Returns the allocation that holds the whole range, or null.
  const Allocation* Find(const void* first, size_t size_bytes) const;
  bool IsOnCurrentGpu(const void* first, size_t size_bytes) const;
  bool IsBroken(std::string_view kernel) const;

  std::mutex mutex;
  std::condition_variable changed;
  int version = 0;
  std::vector<GpuState> gpus;
  std::vector<std::shared_ptr<Queue>> queues;
  std::map<const std::byte*, Allocation> allocations;
  Held held = Held::kNothing;
  std::string broken_kernel;
  Counts counts;

 private:
  Queue* NewestRunnable() const;
  void RunFirst(Lock& lock, Queue& queue);

  int64_t serials_ = 0;
  bool running_ = false;
};

}  // namespace rekindle::emulation

struct CUstream_st {
  std::shared_ptr<rekindle::emulation::Queue> queue;
};
