// The operations that a program is made of. Each is about the size of one fused kernel, and is
// applied to every row of a step. A row belongs to one token.
//
// An operation carries all the numbers that it needs, and knows nothing of batches, KV blocks,
// threads, devices or the encoding of its weights.
#pragma once

#include <optional>
#include <string_view>
#include <variant>
#include <vector>

namespace rekindle {

using ValueId = int;   // An index into Program::values.
using WeightId = int;  // An index into Program::weights.

// The comment beside a value gives its ValueKind.
namespace op {

// out = table[token] * scale.
struct Embed {
  static constexpr std::string_view kName = "Embed";
  WeightId table = 0;
  float scale = 1;
  ValueId out = 0;  // kResidual
};

// If there is an addend, first residual += addend * addend_scale. Then out = RMSNorm(residual) *
// scale. No later operation reads the addend.
struct Norm {
  static constexpr std::string_view kName = "Norm";
  ValueId residual = 0;             // kResidual
  std::optional<ValueId> addend{};  // kResult
  float addend_scale = 1;
  WeightId scale = 0;
  float epsilon = 0;
  ValueId out = 0;  // kOperand
};

// out = (in * matrix^T) * scale + bias. Only a kResult may have a bias, and only kLogits a scale.
struct Linear {
  static constexpr std::string_view kName = "Linear";
  ValueId in = 0;  // kOperand
  WeightId matrix = 0;
  std::optional<WeightId> bias{};
  float scale = 1;
  ValueId out = 0;  // kResult, kScores or kLogits
};

// out = SiLU(in * gate^T) * (in * up^T), which is the first half of a gated MLP.
struct GatedLinear {
  static constexpr std::string_view kName = "GatedLinear";
  ValueId in = 0;  // kOperand
  WeightId gate_up = 0;
  ValueId out = 0;  // kOperand
};

// Chooses the `top_k` experts with the highest scores, and the lower number among equals. An
// expert's share is the softmax of its score: over the chosen experts if `renormalizes` is set, and
// otherwise over all of them. Whatever the scores are, even NaN, the chosen experts are distinct
// and exist.
struct Route {
  static constexpr std::string_view kName = "Route";
  ValueId scores = 0;  // kScores, with one column for each expert.
  int top_k = 0;
  bool renormalizes = true;
  ValueId out = 0;  // kRouting
};

// out = shared + the sum over the chosen experts e of share[e] * (gated[e] * down[e]^T), where
// gated[e] is what GatedLinear gives with gate_up[e].
struct Experts {
  static constexpr std::string_view kName = "Experts";
  ValueId in = 0;       // kOperand
  ValueId routing = 0;  // kRouting
  WeightId gate_up = 0;
  WeightId down = 0;
  std::optional<ValueId> shared{};  // kResult: the output of an MLP that every token takes.
  ValueId out = 0;                  // kResult
};

// Updates the queries of `qkv` in place, and stores its keys and values. It applies RMSNorm to each
// query and key head if the scales are given (both or neither), then RoPE, then the Hadamard
// rotation if the KvType has one. It then writes the keys and values to this layer's part of their
// blocks. No later operation reads the keys and values from `qkv`.
struct Rope {
  static constexpr std::string_view kName = "Rope";
  ValueId qkv = 0;  // kResult: query heads, then key heads, then value heads.
  int kv_layer = 0;
  int frequencies = 0;  // An index into Program::rope_frequencies.
  std::optional<WeightId> query_scale{};
  std::optional<WeightId> key_scale{};
  float epsilon = 0;
};

// out = softmax(q k^T * scale / sqrt(head_size)) v, causally, reading K and V only as stored.
struct Attention {
  static constexpr std::string_view kName = "Attention";
  ValueId qkv = 0;  // kResult, after Rope.
  int kv_layer = 0;
  float scale = 1;
  // If set, only the rows that KeepRows keeps are read from `out`, so the others may be skipped.
  bool only_sampled_rows_matter = false;
  ValueId out = 0;  // kOperand
};

// out = the last row of each slice that samples a token, of which there may be none. These follow
// the last operation that stores KV, because only the logits are needed from there on. Every later
// operation works on sampled rows alone.
struct KeepRows {
  static constexpr std::string_view kName = "KeepRows";
  ValueId in = 0;   // kResidual or kOperand
  ValueId out = 0;  // The same kind and width.
};

}  // namespace op

using Op = std::variant<op::Embed, op::Norm, op::Linear, op::GatedLinear, op::Route, op::Experts,
                        op::Rope, op::Attention, op::KeepRows>;

std::string_view NameOf(const Op& op);

// These list an operation's values and weights. A value that is updated in place is both read and
// written. The value that the operation is for comes last in ValuesWritten().
std::vector<ValueId> ValuesRead(const Op& op);
std::vector<ValueId> ValuesWritten(const Op& op);
std::vector<WeightId> WeightsRead(const Op& op);

// Replaces value `from` with `to` wherever the operation names it.
void ReplaceValue(Op& op, ValueId from, ValueId to);

}  // namespace rekindle
