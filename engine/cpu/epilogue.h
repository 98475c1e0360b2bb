#pragma once

#include "engine/program/ops.h"

namespace rekindle::cpu {

// What a product does to its sums as it writes them. It applies the scale and then the bias. A
// gated matrix then combines each gate with what it gates. Any other matrix applies the soft cap,
// or the activation if that is one without a gate.
struct Epilogue {
  // It is null, or holds each expert's biases in the order of the checkpoint's rows, padded to the
  // matrix's columns.
  const float* bias = nullptr;
  int gates = 0;  // Only for a gated matrix with a bias: the number of its gates.
  float scale = 1;
  float soft_cap = 0;  // 0 means none.
  Activation activation{};
};

}  // namespace rekindle::cpu
