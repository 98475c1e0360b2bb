// Emulates the CUDA runtime's streams, events, graphs and launches.
#include <algorithm>
#include <utility>

#include "tests/engine/cuda/emulation/driver.h"
#include "tests/engine/cuda/emulation/host_intrinsics.h"

using rekindle::emulation::Driver;
using rekindle::emulation::Mark;
using rekindle::emulation::Operation;
using rekindle::emulation::Queue;

struct CUevent_st {
  int gpu;
  Mark mark;
};

struct CUgraph_st {
  int gpu;
  std::vector<Operation> operations;
};

struct CUgraphExec_st : CUgraph_st {};

namespace rekindle::emulation {
namespace {

constexpr int kDefaultSharedBytes = 48 * 1024;

int MaxSharedBytes(const GpuModel& model) {
  if (model.compute_capability == 90) return 227 * 1024;
  return (model.compute_capability == 80 ? 163 : 99) * 1024;
}

}  // namespace

cudaError_t LaunchKernel(const char* name, const void* function, Grid grid, cudaStream_t stream,
                         std::function<void()> kernel) {
  Driver& driver = Driver::Get();
  const Driver::Lock lock(driver.mutex);
  if (const cudaError_t error = driver.Enter()) return error;
  const auto [x, y, z] = uint3(grid.blocks);
  if (x < 1 || x > 0x7fffffff || y < 1 || y > 65535 || z != 1 || grid.threads < 1 ||
      grid.threads > 1024) {
    return Driver::Refuse(cudaErrorInvalidConfiguration, "a grid or a block is empty or too large");
  }
  const int allowed = driver.gpus[Driver::current_gpu].allowed_shared_bytes[function];
  if (grid.shared_bytes > (allowed > 0 ? allowed : kDefaultSharedBytes)) {
    return Driver::Refuse(cudaErrorInvalidValue, "more shared memory than the kernel is allowed");
  }
  grid.skips_first_block = driver.IsBroken(name);
  if (Driver::capturing == nullptr) ++driver.counts.launches;
  return driver.Submit(stream, {.run = [=, kernel = std::move(kernel)] {
                         const std::string fault = RunGrid(grid, kernel);
                         return fault.empty() ? fault : name + (": " + fault);
                       }});
}

}  // namespace rekindle::emulation

cudaError_t cudaFuncSetAttribute(const void* function, cudaFuncAttribute attribute, int value) {
  Driver& driver = Driver::Get();
  const Driver::Lock lock(driver.mutex);
  if (const cudaError_t error = driver.Enter()) return error;
  rekindle::emulation::GpuState& gpu = driver.gpus[Driver::current_gpu];
  if (attribute == cudaFuncAttributePreferredSharedMemoryCarveout) {
    return value >= -1 && value <= 100 ? cudaSuccess : cudaErrorInvalidValue;
  }
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize ||
      value > rekindle::emulation::MaxSharedBytes(gpu.model)) {
    return Driver::Refuse(cudaErrorInvalidValue, "more shared memory than the GPU has");
  }
  gpu.allowed_shared_bytes[function] = value;
  return cudaSuccess;
}

// The emulated kernels count as compiled for the GPU that runs them.
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* /*function*/) {
  Driver& driver = Driver::Get();
  const Driver::Lock lock(driver.mutex);
  if (const cudaError_t error = driver.Enter()) return error;
  *attributes = {};
  attributes->ptxVersion = driver.gpus[Driver::current_gpu].model.compute_capability;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  Driver& driver = Driver::Get();
  const Driver::Lock lock(driver.mutex);
  if (const cudaError_t error = driver.Enter()) return error;
  *stream = new CUstream_st{driver.queues.emplace_back(std::make_shared<Queue>())};
  (*stream)->queue->gpu = Driver::current_gpu;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  Driver& driver = Driver::Get();
  Driver::Lock lock(driver.mutex);
  if (Driver::capturing != nullptr || stream->queue->captured) {
    return Driver::Refuse(cudaErrorStreamCaptureUnsupported, "waiting during a capture");
  }
  const Mark end = stream->queue->End(stream->queue);
  return driver.Await(lock, stream->queue->gpu, [&] { return end.Reached(); });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const cudaError_t error = cudaStreamSynchronize(stream);
  Driver& driver = Driver::Get();
  const Driver::Lock lock(driver.mutex);
  stream->queue->waiting.clear();  // A failed GPU may have left operations that never ran.
  std::erase(driver.queues, stream->queue);
  delete stream;
  return error;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  Driver& driver = Driver::Get();
  const Driver::Lock lock(driver.mutex);
  if (const cudaError_t error = driver.Enter()) return error;
  *event = new CUevent_st{Driver::current_gpu, {}};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  Driver& driver = Driver::Get();
  const Driver::Lock lock(driver.mutex);
  if (const cudaError_t error = driver.EnterOutsideCapture()) return error;
  if (event->gpu != stream->queue->gpu) {
    return Driver::Refuse(cudaErrorInvalidResourceHandle, "the event is another GPU's");
  }
  event->mark = stream->queue->End(stream->queue);
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  Driver& driver = Driver::Get();
  Driver::Lock lock(driver.mutex);
  if (const cudaError_t error = driver.EnterOutsideCapture()) return error;
  const Mark mark = event->mark;
  if (mark.queue != nullptr && mark.queue->captured) {
    return Driver::Refuse(cudaErrorCapturedEvent, "the event's stream is capturing");
  }
  return driver.Await(lock, event->gpu, [&] { return mark.Reached(); });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  Driver& driver = Driver::Get();
  const Driver::Lock lock(driver.mutex);
  if (stream->queue->captured) {
    return Driver::Refuse(cudaErrorStreamCaptureIsolation, "a capture waits for work outside it");
  }
  return driver.Submit(stream, {.after = event->mark});
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  Driver& driver = Driver::Get();
  const Driver::Lock lock(driver.mutex);
  if (const cudaError_t error = driver.EnterOutsideCapture()) return error;
  if (mode != cudaStreamCaptureModeThreadLocal || stream->queue->captured) {
    return Driver::Refuse(cudaErrorIllegalState, "a capture that other threads could spoil");
  }
  Driver::capturing = stream->queue.get();
  Driver::capturing->captured.emplace();
  Driver::capturing->capture_is_spoiled = false;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const Driver::Lock lock(Driver::Get().mutex);
  Queue& queue = *stream->queue;
  *graph = nullptr;
  if (Driver::capturing != &queue) return cudaErrorStreamCaptureWrongThread;
  Driver::capturing = nullptr;
  std::vector<Operation> operations = *std::exchange(queue.captured, std::nullopt);
  if (queue.capture_is_spoiled) return cudaErrorStreamCaptureInvalidated;
  *graph = new CUgraph_st{queue.gpu, std::move(operations)};
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
  *executable = new CUgraphExec_st{*graph};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  Driver& driver = Driver::Get();
  const Driver::Lock lock(driver.mutex);
  if (const cudaError_t error = driver.EnterOutsideCapture()) return error;
  if (executable->gpu != stream->queue->gpu) return cudaErrorInvalidValue;
  ++driver.counts.graph_launches;
  for (const Operation& operation : executable->operations) {
    if (const cudaError_t error = driver.Submit(stream, operation)) return error;
  }
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  delete executable;
  return cudaSuccess;
}
