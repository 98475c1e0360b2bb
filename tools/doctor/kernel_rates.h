// Measures how fast each kind of kernel runs, by timing a model with its other operations left out.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "engine/backend.h"
#include "tools/doctor/step_timer.h"

namespace rekindle::doctor {

enum class Bottleneck { kArithmetic, kMemory };

// Says which of a model's operations to time, in what step, and how much work each of them does.
struct KernelBenchmark {
  std::string name;
  StepShape step_shape;
  Bottleneck bottleneck = Bottleneck::kMemory;
  // Returns the arithmetic that an operation does, or the fewest bytes that it must move, according
  // to `bottleneck`. It returns 0 for an operation that is not to be timed.
  std::function<double(const Op&)> work;
  int repeats = 1;  // How many times a step runs the timed operations.
};

struct KernelBenchmarkSizes {
  StepShape products;  // The prefill that times the matrix products and the row-wise kernels.
  StepShape prefill_attention;
  StepShape decode;
  int activation_bytes = 0;  // The bytes of an activation's element. The residual's always take 4.
};

// Returns the benchmarks of the kernels that `program` has. It must outlive them.
std::vector<KernelBenchmark> KernelBenchmarks(const Program& program,
                                              const KernelBenchmarkSizes& sizes);

// Returns operations or bytes a second, according to the benchmark's bottleneck.
StatusOr<double> MeasureRate(const StepTimer& timer, const Model& model,
                             const KernelBenchmark& benchmark);

// Returns the operations a second in a product of two random square matrices. `side` must be a
// multiple of 256.
StatusOr<double> MeasureMatrixRate(const StepTimer& timer, int side);

}  // namespace rekindle::doctor
