// Computes an ActivationFormula.
#pragma once

#include "engine/cuda/kernels/common.cuh"
#include "engine/cuda/kernels/products/activation_launch.h"

namespace rekindle::cuda {

__device__ __forceinline__ float SquaredRelu(float up) { return fmaxf(up, 0) * up; }

// Calls `visit(activate)`, where `activate(gate, up)` computes a formula that has a gate. So a
// kernel branches once, and not for each element.
template <typename Visit>
__device__ __forceinline__ void WithGate(const ActivationFormula& formula, Visit visit) {
  if (formula.kind == ActivationFormula::Kind::kSilu) {
    visit([](float gate, float up) { return Silu(gate) * up; });
  } else {
    visit([&formula](float gate, float up) {
      gate = fminf(gate, formula.limit);
      up = fmaxf(fminf(up, formula.limit), -formula.limit) + formula.up_offset;
      const float exponent = gate * (formula.linear + formula.cubic * gate * gate);
      return __fdividef(gate, 1 + Exp2(-kLog2E * exponent)) * up;
    });
  }
}

}  // namespace rekindle::cuda
