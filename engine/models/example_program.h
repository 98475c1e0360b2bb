#pragma once

#include "engine/program/program.h"

namespace rekindle {

// The sizes and features of a decoder that no checkpoint describes, for checks and benchmarks.
struct ExampleShape {
  int layers = 1;
  int hidden = 0;
  // The width of the dense MLP. With experts, that MLP is the shared expert, and 0 means none.
  int intermediate = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  int vocab = 0;
  KvType kv_type = KvType::k16Bit;

  bool qkv_bias = false;
  bool output_bias = false;  // A bias on attention's output projection.
  bool head_norms = false;   // RMSNorm of each query and key head.
  bool tied_embeddings = false;
  // If set, the embeddings, attention, the residual's addends and the logits all have a scale.
  bool scaled = false;

  int experts = 0;  // 0 means a dense model.
  int chosen_experts = 0;
  int expert_width = 0;
  bool renormalizes = true;

  // `matrices` is the encoding of every kMatrix and kGateUp weight, and `tables` is that of the
  // kEmbedding and kLogits weights. A group that is wider than a row is cut down to the row, and
  // the experts' inputs are never reordered.
  Encoding matrices{};
  Encoding tables{};

  float norm_epsilon = 1e-5F;
  double rope_theta = 10000;
};

// Builds the program from the same blocks as the real families, with Llama's tensor names.
Program ExampleProgram(const ExampleShape& shape);

}  // namespace rekindle
