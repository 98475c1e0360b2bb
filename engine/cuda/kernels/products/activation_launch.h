// Declares the kernels that apply a function to the result of a product with a row-major matrix,
// under the same rules as launch.h.
#pragma once

#include <cuda_runtime_api.h>

#include "engine/cuda/kernels/launch.h"

namespace rekindle::cuda {

// An Activation of engine/program/ops.h, as the kernels compute it from a gate's output g and the
// other matrix's output u.
struct ActivationFormula {
  enum class Kind {
    // SiLU(g) * u. It has code of its own because it is the commonest, and takes half the
    // instructions of the next.
    kSilu,
    // g * sigmoid(g * (linear + cubic * g^2)) * (u + up_offset), after g is cut to at most `limit`
    // and u to within it. GELU has this form, because 1 + tanh(x) is 2 * sigmoid(2 * x).
    kSigmoid,
    kSquaredRelu,  // It has no gate.
  };

  Kind kind = Kind::kSilu;
  float linear = 0;
  float cubic = 0;
  float limit = 0;
  float up_offset = 0;
};

struct ActivateArgs {
  const Bf16* gate_up;  // [rows][gate, up][width], or [rows][width] without a gate.
  Bf16* gated;
  int width;
  ActivationFormula formula;
};
cudaError_t LaunchActivate(const ActivateArgs& args, int rows, cudaStream_t stream);

// Adds a bias to FP32 results in place, and then applies a soft cap.
struct AdjustArgs {
  float* values;     // [rows][stride]
  const Bf16* bias;  // [width]. It may be null.
  int width;
  int stride;
  float soft_cap;  // 0 means none.
};
cudaError_t LaunchAdjust(const AdjustArgs& args, int rows, cudaStream_t stream);

// On Hopper, one kernel computes the gate and up products and the activation. A pair of thread
// blocks takes one tile of tokens and columns at a time.
inline constexpr int kFusedTileTokens = 256;
inline constexpr int kFusedTileColumns[] = {128, 112};
struct FusedSwiGluArgs {
  const Bf16* normed;
  const Bf16* weights;  // [gate, up][width][hidden]
  Bf16* gated;
  int tokens;
  int hidden;
  int width;
  int tile_columns;
  int pairs;
  ActivationFormula formula;  // It must have a gate.
};
cudaError_t PrepareFusedSwiGlu();  // Call it once for each GPU, before the first launch.
cudaError_t LaunchFusedSwiGlu(const FusedSwiGluArgs& args, cudaStream_t stream);

}  // namespace rekindle::cuda
