#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "engine/check/filtered_network.h"
#include "tools/doctor/step_timer.h"

namespace rekindle::doctor {

enum class Bottleneck { kArithmetic, kMemory };

// Some of a model's calls, timed without the others.
struct KernelBenchmark {
  std::string name;
  StepShape step_shape;
  Bottleneck bottleneck = Bottleneck::kMemory;
  // The operations, or the least bytes moved, of a call; 0 for a call that is no part of the trial.
  std::function<double(const KernelCall&)> work;
  int repeats = 1;
  double h100_target = 0;  // As a share of the ceiling; 0 for none.
};

struct KernelBenchmarkSizes {
  StepShape products;  // A prefill.
  StepShape prefill_attention;
  StepShape decode;
  int activation_bytes = 0;  // Of an element, outside the residual.
};

std::vector<KernelBenchmark> KernelBenchmarks(const ModelShape& shape,
                                              const KernelBenchmarkSizes& sizes);

// Operations or bytes a second.
StatusOr<double> MeasureRate(const StepTimer& timer, const Network& network,
                             const KernelBenchmark& benchmark);

// Operations a second in the product of two random matrices of `side` squared, a multiple of 256.
StatusOr<double> MeasureMatrixRate(const StepTimer& timer, int side);

}  // namespace rekindle::doctor
