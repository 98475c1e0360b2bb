// The operations that a program is made of. Each is about the size of one fused kernel, and is
// applied to every row of a step. A row belongs to one token.
//
// An operation carries all the numbers that it needs, and knows nothing of batches, KV blocks,
// threads, devices or the encoding of its weights.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "core/cache_shape.h"

namespace rekindle {

using ValueId = int;   // An index into Program::values.
using WeightId = int;  // An index into Program::weights.

// How the first half of an MLP combines an output g of its gate with an output u of its other
// matrix.
struct Activation {
  enum class Kind : uint8_t {
    kSilu,  // SiLU(g) * u.
    kGelu,  // GELU(g) * u, with the approximation by tanh.
    // g * sigmoid(alpha * g) * (u + 1), after g is cut to at most `limit` and u to within it.
    kClampedSilu,
    // ReLU(u) * u. The MLP has no gate, so its weight is a kMatrix with one row for each output.
    kSquaredRelu,
  };

  Kind kind = Kind::kSilu;
  float alpha = 0;
  float limit = 0;

  bool has_gate() const { return kind != Kind::kSquaredRelu; }
  bool operator==(const Activation&) const = default;
};

// Below, RMSNorm(x) is x / sqrt(mean(x^2) + epsilon), without a scale.
// The comment beside a value gives its ValueKind.
namespace op {

// out = table[token] * scale.
struct Embed {
  static constexpr std::string_view kName = "Embed";
  WeightId table = 0;
  float scale = 1;
  ValueId out = 0;  // kResidual
};

// If there is an addend, first residual = (residual + a * addend_scale) * sum_scale, where a is the
// addend, or RMSNorm(addend) * addend_norm. Then out = RMSNorm(residual) * (scale + scale_offset).
// No later operation reads the addend.
struct Norm {
  static constexpr std::string_view kName = "Norm";
  ValueId residual = 0;             // kResidual
  std::optional<ValueId> addend{};  // kResult
  float addend_scale = 1;
  std::optional<WeightId> addend_norm{};
  std::optional<WeightId> sum_scale{};  // One precise number.
  WeightId scale = 0;
  float scale_offset = 0;
  float epsilon = 0;
  ValueId out = 0;  // kOperand
};

// out = first + second. A term that has a norm stands for RMSNorm(term) * norm.
struct Sum {
  static constexpr std::string_view kName = "Sum";
  ValueId first = 0;  // kResult
  std::optional<WeightId> first_norm{};
  std::optional<ValueId> second{};  // kResult
  std::optional<WeightId> second_norm{};
  float epsilon = 0;
  ValueId out = 0;  // kResult or kOperand
};

// out = (in * matrix^T) * scale + bias. With a soft cap c, out then becomes c * tanh(out / c).
// A kResult may have a bias, a kScores a bias or a scale, and kLogits a scale and a soft cap.
struct Linear {
  static constexpr std::string_view kName = "Linear";
  ValueId in = 0;  // kOperand
  WeightId matrix = 0;
  std::optional<WeightId> bias{};
  float scale = 1;
  float soft_cap = 0;  // 0 means none.
  ValueId out = 0;     // kResult, kScores or kLogits
};

// out = activation(in * gate^T, in * up^T), which is the first half of an MLP.
struct GatedLinear {
  static constexpr std::string_view kName = "GatedLinear";
  ValueId in = 0;  // kOperand
  WeightId gate_up = 0;
  Activation activation{};
  ValueId out = 0;  // kOperand
};

// Chooses the `top_k` experts with the highest scores, and the lower number among equals. An
// expert's share is the softmax of its score: over the chosen experts if `renormalizes` is set, and
// otherwise over all of them. Whatever the scores are, even NaN, the chosen experts are distinct
// and exist.
//
// If there is a `sigmoid_bias`, the experts are instead ranked by sigmoid(score) + sigmoid_bias. A
// share is then sigmoid(score), which `renormalizes` divides by 1e-20 plus the chosen experts' sum.
//
// Either way, each share is finally multiplied by `share_scale` and by its expert's scale.
struct Route {
  static constexpr std::string_view kName = "Route";
  ValueId scores = 0;  // kScores, with one column for each expert.
  int top_k = 0;
  bool renormalizes = true;
  std::optional<WeightId> sigmoid_bias{};  // Precise.
  float share_scale = 1;
  std::optional<WeightId> expert_scales{};  // Precise.
  ValueId out = 0;                          // kRouting
};

// out = shared * sigmoid(in . shared_gate) + the sum over the chosen experts e of share[e] *
// (gated[e] * down[e]^T + down_bias[e]), where gated[e] is what GatedLinear gives with gate_up[e],
// with gate_up_bias[e] added before the activation. Without a shared_gate, `shared` is added whole.
struct Experts {
  static constexpr std::string_view kName = "Experts";
  ValueId in = 0;       // kOperand
  ValueId routing = 0;  // kRouting
  WeightId gate_up = 0;
  std::optional<WeightId> gate_up_bias{};  // For each expert, in the order of the rows of gate_up.
  Activation activation{};
  WeightId down = 0;
  std::optional<WeightId> down_bias{};
  std::optional<ValueId> shared{};        // kResult: the output of an MLP that every token takes.
  std::optional<WeightId> shared_gate{};  // Precise.
  ValueId out = 0;                        // kResult
};

// Updates the queries of `qkv` in place, and stores its keys and values. It replaces each query and
// key head with RMSNorm(head) * (scale + scale_offset) if the scales are given (both or neither),
// then applies RoPE, then the Hadamard rotation if the KvType has one. It then writes the keys and
// values to this layer's part of their pages. No later operation reads the keys and values from
// `qkv`.
struct Rope {
  static constexpr std::string_view kName = "Rope";
  // kResult: query heads, then key heads, then value heads. With `values_from_keys` there are no
  // value heads, and a value is its key as it was before this operation.
  ValueId qkv = 0;
  CacheGroup group = CacheGroup::kFull;
  int kv_layer = 0;     // It counts within the group.
  int frequencies = 0;  // An index into Program::rope_frequencies.
  std::optional<WeightId> query_scale{};
  std::optional<WeightId> key_scale{};
  float scale_offset = 0;
  bool values_from_keys = false;
  bool normalizes_values = false;  // Each value head is replaced with its RMSNorm.
  float epsilon = 0;
};

// out = softmax(q k^T * scale / sqrt(head_size)) v, causally and within the group's window, reading
// K and V only as stored. A head's sink is one more score in its softmax, which is not scaled and
// whose value is zero.
struct Attention {
  static constexpr std::string_view kName = "Attention";
  ValueId qkv = 0;  // kResult, after Rope. Only the queries at the start of each row are read.
  CacheGroup group = CacheGroup::kFull;
  int kv_layer = 0;
  float scale = 1;
  std::optional<WeightId> sinks{};  // Precise, with one number for each query head.
  // If set, only the rows that KeepRows keeps are read from `out`, so the others may be skipped.
  bool only_sampled_rows_matter = false;
  ValueId out = 0;  // kOperand
};

// value *= sigmoid(gate), element by element.
struct SigmoidGate {
  static constexpr std::string_view kName = "SigmoidGate";
  ValueId gate = 0;   // kResult
  ValueId value = 0;  // kOperand
};

// The next three operations continue a sequence from one layer of its state, and update that. The
// sizes are those of Program::kv.state. Before a sequence's first token, the state is all zeros.

// out[t] = SiLU(bias + the sum over j of taps[j] * in[t - (conv_taps - 1) + j]), in each channel by
// itself. The channels are conv_channels() columns of `in`, starting at `first_column`.
struct Conv {
  static constexpr std::string_view kName = "Conv";
  ValueId in = 0;        // kResult
  int first_column = 0;  // A multiple of 16.
  int state_layer = 0;
  WeightId taps = 0;               // Precise, as [channel][conv_taps].
  std::optional<WeightId> bias{};  // Precise.
  ValueId out = 0;                 // kResult
};

// The gated delta rule. Head h has the state S, of [key_size][value_size], and uses query and key
// head h / (heads / key_heads). Let unit(x) = x / sqrt(sum(x^2) + 1e-6). Each token does this:
//   k = unit(key);  q = unit(query) / sqrt(key_size)
//   S *= exp(-exp(log_rates[h]) * softplus(a + step_bias[h]))
//   S += k^T * (value - k * S) * sigmoid(b)
//   out = q * S
struct DeltaRule {
  static constexpr std::string_view kName = "DeltaRule";
  ValueId qkv = 0;    // kResult: query heads, then key heads, then value heads.
  ValueId gates = 0;  // kScores: b for each head, and then a for each head.
  int state_layer = 0;
  WeightId log_rates = 0;  // Precise.
  WeightId step_bias = 0;  // Precise.
  ValueId out = 0;         // kResult
};

// The state space of Mamba-2, whose x, B and C are called value, key and query here. The state and
// the heads are as in DeltaRule. Each token does this:
//   d = softplus(step + step_bias[h]), cut to within least_step and greatest_step
//   S = S * exp(-exp(log_rates[h]) * d) + key^T * value * d
//   out = query * S + value * skip[h]
struct StateSpace {
  static constexpr std::string_view kName = "StateSpace";
  ValueId vkq = 0;    // kResult: value heads, then key heads, then query heads.
  ValueId steps = 0;  // kResult, with a step for each head from `first_step_column` on.
  int first_step_column = 0;
  int state_layer = 0;
  WeightId log_rates = 0;  // Precise.
  WeightId step_bias = 0;  // Precise.
  WeightId skip = 0;       // Precise.
  float least_step = 0;
  float greatest_step = 0;  // It may be infinite.
  ValueId out = 0;          // kResult
};

// Normalises each run of `run_columns` columns by itself. With z for the columns of `gate` from
// `first_gate_column` on, out = RMSNorm(in) * scale * SiLU(z), or RMSNorm(in * SiLU(z)) * scale if
// `gates_first` is set.
struct GatedNorm {
  static constexpr std::string_view kName = "GatedNorm";
  ValueId in = 0;             // kResult
  ValueId gate = 0;           // kResult
  int first_gate_column = 0;  // A multiple of 16.
  int run_columns = 0;        // A multiple of 16.
  bool gates_first = false;
  WeightId scale = 0;  // Precise. It has a number for each column, or is repeated for each run.
  float epsilon = 0;
  ValueId out = 0;  // kOperand
};

// out = the last row of each slice that samples a token, of which there may be none. These follow
// the last Attention or GatedNorm, because nothing is cached from there on. Every later operation
// works on sampled rows alone.
struct KeepRows {
  static constexpr std::string_view kName = "KeepRows";
  ValueId in = 0;   // kResidual or kOperand
  ValueId out = 0;  // The same kind and width.
};

}  // namespace op

using Op = std::variant<op::Embed, op::Norm, op::Sum, op::Linear, op::GatedLinear, op::Route,
                        op::Experts, op::Rope, op::Attention, op::SigmoidGate, op::Conv,
                        op::DeltaRule, op::StateSpace, op::GatedNorm, op::KeepRows>;

std::string_view NameOf(const Op& op);

// These list an operation's values and weights. A value that is updated in place is both read and
// written. The value that the operation is for comes last in ValuesWritten().
std::vector<ValueId> ValuesRead(const Op& op);
std::vector<ValueId> ValuesWritten(const Op& op);
std::vector<WeightId> WeightsRead(const Op& op);

// Replaces value `from` with `to` wherever the operation names it.
void ReplaceValue(Op& op, ValueId from, ValueId to);

}  // namespace rekindle
