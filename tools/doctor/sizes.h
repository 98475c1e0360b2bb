// The model and the sizes of every measurement, which depend on the device.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "engine/check/product_program.h"
#include "engine/models/example_program.h"
#include "tools/doctor/kernel_rates.h"
#include "tools/doctor/product_report.h"
#include "tools/doctor/step_time_fit.h"
#include "tools/doctor/step_timer.h"

namespace rekindle::doctor {

struct NamedShape {
  std::string name;
  ExampleShape shape;
};

struct Sizes {
  NamedShape model;
  KernelBenchmarkSizes kernels;
  std::vector<StepShape> steps;
  int matrix_side = 0;
  int64_t buffer_bytes = 0;  // The bytes that the memory, link and disk measurements move.
  absl::Duration min_time;
  TimingSizes timing;
  std::vector<ProductShape> product_shapes;  // These are timed if no file names any.
  ProductSizes products;
};

Sizes SmallSizes();
Sizes CpuSizes();
Sizes GpuSizes(int64_t free_bytes);

}  // namespace rekindle::doctor
