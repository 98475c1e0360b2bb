// The blocks that today's families share: a stack of layers, each of which is grouped-query
// attention and then an MLP, with an RMSNorm before each.
#pragma once

#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "engine/models/rope.h"
#include "engine/program/builder.h"

namespace rekindle {

struct SlidingWindow {
  int tokens = 0;
  // If only some layers slide, all are cached as full layers and the context ends with the window.
  // Within it, that is exact. Stored caches of such models depend on this layout.
  bool is_in_every_layer = true;
};

struct DecoderConfig {
  int layers = 0;
  int hidden = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  int vocab = 0;
  float norm_epsilon = 0;
  RopeConfig rope{};

  bool qkv_bias = false;
  bool output_bias = false;  // A bias on attention's output projection.
  bool head_norms = false;   // RMSNorm of each query and key head.
  bool tied_embeddings = false;

  float embedding_scale = 1;
  float attention_scale = 1;  // It applies on top of 1 / sqrt(head_size).
  float addend_scale = 1;     // It applies to the output of every attention and MLP.
  float logits_scale = 1;

  std::optional<SlidingWindow> window{};  // It is set if any layer attends through one.
};

// What a family makes of config.json.
struct Architecture {
  Program program;
  int context_tokens = 0;
  std::optional<int> capped_context_tokens{};  // See SlidingWindow.
  std::string identity{};  // The text that stands for the program in the model's digest.
};

// Returns the architecture of a finished program, with the identity that Describe() gives it.
Architecture ArchitectureOf(Program program, int context_tokens);

// Appends Llama's attention, from q_proj to o_proj, with the shape of `options.group`.
ValueId GroupedQueryAttention(const Scope& attention, ValueId in, const AttentionOptions& options,
                              bool qkv_bias = false, bool output_bias = false);

// Appends the MLP of the layer with this scope and index, and returns its output.
using MlpBlock = absl::FunctionRef<ValueId(const Scope& layer, int index, ValueId in)>;

Architecture Decoder(const DecoderConfig& config, MlpBlock mlp);

// Returns a Decoder() in which every layer has a GatedMlp() of this width.
Architecture DenseDecoder(const DecoderConfig& config, int width);

// Appends Llama's MLP, which has the modules gate_proj, up_proj and down_proj.
ValueId GatedMlp(const Scope& mlp, ValueId in, int width, int hidden, Activation activation = {});

// Returns the modules of experts that are each a GatedMlp(), as Qwen names them.
ExpertModules GatedMlpExperts(const Scope& mlp, int count, int chosen, int width);

}  // namespace rekindle
