#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "core/base/status.h"
#include "engine/cuda/module/forward_pass.h"
#include "engine/cuda/module/weights.h"

namespace rekindle::cuda {

inline Status Launched(cudaError_t error, std::string_view kernel) {
  return error == cudaSuccess ? OkStatus() : Check(error, fmt::format("launching {}", kernel));
}

// Finds the values, weights and arrays that the kernels of one forward pass take. The pass may be
// captured as a graph, so a launch may depend on the layout's offsets and counts, but on nothing
// else in the step.
struct PassContext {
  int Width(ValueId value) const { return program.values[value].width; }
  int Room(ValueId value) const { return space.Room(program.values[value]); }

  // A graph's padding rows are not among the sampled rows, but its kernels run over them too.
  int Rows(ValueId value) const {
    const bool is_gathered = program.values[value].sampled_rows_only && !layout.all_rows_sample;
    return is_gathered ? layout.sampled_rows.count : layout.rows.count;
  }

  template <typename T>
  T* At(ValueId value) const {
    return static_cast<T*>(static_cast<void*>(space.Address(value, layout.all_rows_sample)));
  }

  // Returns where one of the layout's arrays lies on the GPU.
  template <typename T>
  const T* OnGpu(const PackedArray<T>& array) const {
    return array.In(space.step);
  }

  const GpuWeights& Matrix(WeightId id, int rows, int columns) const {
    const auto& matrix = static_cast<const GpuWeights&>(*resources.model.weights[id]);
    REKINDLE_CHECK(matrix.rows == rows && matrix.columns == columns);
    return matrix;
  }

  // These return null for a weight that the operation lacks.
  const Bf16* Vector(std::optional<WeightId> id, int size) const {
    REKINDLE_CHECK(!id || !program.weights[*id].precise);
    return id ? Matrix(*id, 1, size).data() : nullptr;
  }
  const float* Precise(std::optional<WeightId> id, int size) const {
    REKINDLE_CHECK(!id || program.weights[*id].precise);
    return id ? reinterpret_cast<const float*>(Matrix(*id, 1, size).buffer.get()) : nullptr;
  }

  const ForwardPassResources& resources;
  const Program& program;
  const Workspace& space;
  const StepLayout& layout;
  cudaStream_t stream;
};

}  // namespace rekindle::cuda
