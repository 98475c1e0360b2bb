#include "engine/check/filtered_model.h"

#include <algorithm>
#include <variant>
#include <vector>

namespace rekindle {

Model FilterModel(const Model& whole, absl::FunctionRef<bool(int index, const Op& op)> keeps,
                  int spare_layers) {
  Model model = whole;
  std::vector<Op>& ops = model.program.ops;
  ops.clear();
  for (int index = 0; index < std::ssize(whole.program.ops); ++index) {
    if (keeps(index, whole.program.ops[index])) ops.push_back(whole.program.ops[index]);
  }
  const bool drops_rows = std::ranges::any_of(
      ops, [](const Op& op) { return std::holds_alternative<op::KeepRows>(op); });
  REKINDLE_CHECK(spare_layers == 0 || model.program.kv.shape().is_plain());
  model.program.kv.full.layers += 2 * spare_layers;
  for (Op& op : ops) {
    if (auto* rope = std::get_if<op::Rope>(&op)) rope->kv_layer += spare_layers;
    if (auto* attention = std::get_if<op::Attention>(&op)) {
      attention->kv_layer += spare_layers;
      attention->only_sampled_rows_matter &= drops_rows;
    }
  }
  return model;
}

}  // namespace rekindle
