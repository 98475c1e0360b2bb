#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/backend.h"
#include "engine/cpu/cpu_weight.h"
#include "engine/cpu/layout.h"
#include "engine/cpu/page_pool.h"
#include "engine/cpu/workspace.h"
#include "engine/step.h"

namespace rekindle::cpu {

// A slice, or as much of one as fits into one forward pass.
struct SlicePart {
  int position = 0;
  int row = 0;  // The first token's row in the pass.
  std::span<const Token> tokens;
  BlockPages full;
  BlockPages window;
  const BlockId* state = nullptr;  // The pages of the state, which the part updates in place.
  bool samples = false;

  int rows() const { return static_cast<int>(tokens.size()); }
  const BlockPages& pages(CacheGroup group) const {
    return group == CacheGroup::kWindow ? window : full;
  }
};

// The tokens of the present forward pass, and the values and weights that its operations name.
class ForwardPass {
 public:
  struct Row {
    Token token;
    int position;
    const SlicePart* part;
  };

  // Both references must outlive this. The model's weights must be CpuWeights.
  ForwardPass(const Model& model, const Workspace& space) : model_(model), space_(space) {}

  // Starts a pass, whose sampled rows have their logits in the workspace from `first_logits_row`
  // on. `parts` must last until its operations have run.
  void Begin(std::span<const SlicePart> parts, int first_logits_row);

  const Program& program() const { return model_.program; }
  std::span<const SlicePart> parts() const { return parts_; }
  std::span<const Row> rows() const { return rows_; }
  std::span<const int> sampled_rows() const { return sampled_rows_; }

  // The data is null if there is no `id`, or if the program does not use it.
  Rows ValueOf(std::optional<ValueId> id) const;
  int WidthOf(ValueId id) const { return program().values[id].width; }
  int RowsOf(ValueId id) const;
  const CpuWeight& WeightOf(WeightId id) const;
  // Returns a vector that has at least `size` elements, or null if there is no `id`.
  const float* VectorOf(std::optional<WeightId> id, int size) const;

 private:
  const Model& model_;
  const Workspace& space_;
  std::span<const SlicePart> parts_;
  std::vector<Row> rows_;
  std::vector<int> sampled_rows_;  // Indices into `rows_`.
  int first_logits_row_ = 0;
};

}  // namespace rekindle::cpu
