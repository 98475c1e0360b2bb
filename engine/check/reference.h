// The operations as engine/program/ops.h defines them, written plainly. Values are FP32, sums are
// taken in double precision, and weights are read through DecodeRow().
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "core/token.h"
#include "engine/backend.h"
#include "engine/step.h"

namespace rekindle {

// Returns a device that only holds weights. Every Model below must have been loaded onto one, with
// LoadModel(), RandomModel() or Upload().
std::unique_ptr<Device> NewReferenceDevice();

// Rounds one key or value of one head as a device would store it; see engine/check/stored_kv.h.
// If it is null, the KV stays in FP32.
using KvRounding = void (*)(std::span<float> vector);

// Runs `steps` in order, and returns for each what Backend::ReadLogits() would: [sampling
// slices][vocab]. No slice may have `carried_from`.
std::vector<std::vector<float>> ReferenceLogits(const Model& model, const std::vector<Step>& steps,
                                                KvRounding rounding = nullptr);

// Returns the logits after each token of one sequence, as [token][vocab].
std::vector<float> ReferenceLogitsOfSequence(const Model& model, std::span<const Token> tokens,
                                             KvRounding rounding = nullptr);

// Writes the values of one row of a weight to `out`. `row` counts over all experts.
void ReadReferenceRow(const Model& model, WeightId weight, int64_t row, std::span<float> out);

// Names one layer's part of a block, by the page that holds it, or one layer's part of a state, by
// the state's first page.
struct CachePlace {
  BlockId page = 0;
  CacheGroup group = CacheGroup::kFull;
  int layer = 0;
  bool is_conv = false;

  friend auto operator<=>(const CachePlace&, const CachePlace&) = default;
};

// A block is [keys, values][KV head][token][head_size], and its elements that were never written
// are NaN. A state is [head][key_size][value_size], and a convolution's inputs are
// [token][channel].
using ReferenceKv = std::map<CachePlace, std::vector<float>>;

// Computes and holds the values of one step, one operation at a time.
class ReferenceStep {
 public:
  struct Row {
    const Slice* slice = nullptr;
    int index = 0;  // The token's index in the slice.

    int position() const { return slice->position + index; }
  };

  // The rows that chose one expert.
  struct ExpertRows {
    std::vector<size_t> rows;
    std::vector<float> shares;
    std::vector<float> inputs;  // [rows][width]
  };

  // The arguments must outlive this. The step's block copies are made at once.
  ReferenceStep(const Model& model, const Step& step, ReferenceKv& kv,
                KvRounding rounding = nullptr);

  void Run(const Op& op);

  const std::vector<Row>& rows(ValueId value) const;
  // Returns [rows][width] in the form that Backend::ReadValue() gives. A value holds zeros until it
  // is written.
  std::vector<float>& values(ValueId value);

  // Returns in * matrix^T for one of a weight's matrices. `in` has any number of rows.
  std::vector<float> Multiply(std::span<const float> in, WeightId weight, int expert = 0) const;
  ExpertRows RowsOfExpert(const op::Experts& op, int expert);
  // Returns one row of a weight. `row` counts over all experts.
  std::vector<float> WeightRow(WeightId weight, int64_t row = 0) const;
  // Is like Multiply(), and adds the expert's bias if there is one.
  std::vector<float> Project(std::span<const float> in, WeightId weight,
                             std::optional<WeightId> bias, int expert) const;
  // Returns the number by which Route ranks each expert for one row of scores.
  std::vector<float> ExpertRanks(const op::Route& op, std::span<const float> scores) const;
  // Returns the shares that Route gives to the `chosen` experts of one row of scores.
  std::vector<float> ExpertShares(const op::Route& op, std::span<const float> scores,
                                  std::span<const float> chosen) const;

 private:
  void Apply(const op::Embed& op);
  void Apply(const op::Norm& op);
  void Apply(const op::Sum& op);
  void Apply(const op::Linear& op);
  void Apply(const op::GatedLinear& op);
  void Apply(const op::Route& op);
  void Apply(const op::Experts& op);
  void Apply(const op::SigmoidGate& op);
  void Apply(const op::GatedNorm& op);
  void Apply(const op::KeepRows& op);

  // The operations that read or write the cache are in reference_cache.cc.
  void Apply(const op::Rope& op);
  void Apply(const op::Attention& op);
  void Apply(const op::Conv& op);
  void Apply(const op::DeltaRule& op);
  void Apply(const op::StateSpace& op);
  // Value heads are numbered after key heads.
  std::span<float> Stored(CacheGroup group, int layer, const Slice& slice, int position,
                          int kv_head);
  void AttendOne(const op::Attention& op, size_t row, int head);
  // Returns one layer's state, or its convolution's inputs, for the row's sequence. At a slice's
  // first row, this starts from the slice's state_from.
  std::span<float> StateOf(size_t row, int layer, bool is_conv, size_t size);

  std::span<float> RowOf(ValueId value, size_t row);
  // Returns a value, with each row normalised and multiplied by `norm` if that is set.
  std::vector<float> Normed(ValueId value, std::optional<WeightId> norm, float epsilon,
                            float scale_offset = 0);

  const Model& model_;
  const Program& program_;
  const CacheShape shape_ = program_.kv.shape();
  ReferenceKv& kv_;
  const KvRounding rounding_;
  std::vector<Row> rows_;
  std::vector<Row> sampled_rows_;
  std::vector<std::vector<float>> values_;
};

// Returns the softmax of the `chosen` experts' scores, over those alone if `renormalizes` is set.
std::vector<float> SoftmaxShares(std::span<const float> scores, std::span<const float> chosen,
                                 bool renormalizes);

// Returns an activation's output. Without a gate, `gate` is ignored.
float Activate(const Activation& activation, float gate, float up);

}  // namespace rekindle
