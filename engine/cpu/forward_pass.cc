#include "engine/cpu/forward_pass.h"

#include "core/base/status.h"

namespace rekindle::cpu {

void ForwardPass::Begin(std::span<const SlicePart> parts, int first_logits_row) {
  parts_ = parts;
  first_logits_row_ = first_logits_row;
  rows_.clear();
  sampled_rows_.clear();
  for (const SlicePart& part : parts) {
    int position = part.position;
    for (const Token token : part.tokens) rows_.push_back({token, position++, &part});
    if (part.samples) sampled_rows_.push_back(part.row + part.rows() - 1);
  }
}

Rows ForwardPass::ValueOf(std::optional<ValueId> id) const {
  if (!id) return {};
  Rows rows = space_.values[*id];
  if (program().values[*id].kind == ValueKind::kLogits) rows.data = rows.Row(first_logits_row_);
  return rows;
}

int ForwardPass::RowsOf(ValueId id) const {
  return static_cast<int>(program().values[id].sampled_rows_only ? sampled_rows_.size()
                                                                 : rows_.size());
}

const CpuWeight& ForwardPass::WeightOf(WeightId id) const {
  return static_cast<const CpuWeight&>(*model_.weights[id]);
}

const float* ForwardPass::VectorOf(std::optional<WeightId> id, int size) const {
  if (!id) return nullptr;
  const std::vector<float>& vector = WeightOf(*id).vector;
  REKINDLE_CHECK(std::ssize(vector) >= size);
  return vector.data();
}

}  // namespace rekindle::cpu
