#include "engine/cpu/expert_runner.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "core/base/status.h"

namespace rekindle::cpu {

ExpertRunner::ExpertRunner(const SimdKernels& simd, WorkerPool& pool, ProductRunner& products,
                           const Workspace& space)
    : simd_(simd), pool_(pool), products_(products), space_(space), token_of_(space.wave_rows) {}

void ExpertRunner::Run(const ExpertLayer& layer) {
  REKINDLE_CHECK(layer.chosen <= kMaxChosenExperts && layer.down->columns() == layer.out.width);
  SortChoices(layer);
  if (!layer.gate_up->reorders_inputs()) {
    const RowGroup all_tokens = {.rows = layer.tokens};
    products_.Prepare(*layer.gate_up, {&all_tokens, 1}, layer.in, space_.prepared);
  }
  for (int first = 0; first < std::ssize(sorted_);) {
    const int end = PlanWave(layer, first);
    AddWave(layer, MultiplyWave(layer), first == 0);
    first = end;
  }
}

void ExpertRunner::SortChoices(const ExpertLayer& layer) {
  expert_of_.clear();
  ends_.assign(layer.experts, 0);
  for (int token = 0; token < layer.tokens; ++token) {
    for (const float number : std::span(layer.routing.Row(token), layer.chosen)) {
      // If the program's Route was removed, the routing may be that of a layer with more experts.
      expert_of_.push_back(std::min(static_cast<int>(number), layer.experts - 1));
      ++ends_[expert_of_.back()];
    }
  }
  // Each entry starts where its expert's choices begin, and moves on as they are placed.
  std::exclusive_scan(ends_.begin(), ends_.end(), ends_.begin(), 0);
  sorted_.resize(expert_of_.size());
  for (int choice = 0; choice < std::ssize(expert_of_); ++choice) {
    sorted_[ends_[expert_of_[choice]]++] = choice;
  }
}

int ExpertRunner::PlanWave(const ExpertLayer& layer, int first) {
  groups_.clear();
  row_of_.assign(sorted_.size(), -1);
  int next = first;
  for (int row = 0; next < std::ssize(sorted_); row = RoundUp(row, kTileRows)) {
    const int expert = expert_of_[sorted_[next]];
    // An expert is divided between waves only if it has more tokens than a whole wave.
    const int rows = std::min(ends_[expert] - next, space_.wave_rows);
    if (row + rows > space_.wave_rows) break;
    groups_.push_back({expert, row, rows});
    for (const int end = next + rows; next < end; ++next, ++row) {
      row_of_[sorted_[next]] = row;
      token_of_[row] = sorted_[next] / layer.chosen;
    }
  }
  return next;
}

Rows ExpertRunner::MultiplyWave(const ExpertLayer& layer) {
  const Rows inputs = {space_.wave_inputs, layer.in.width, true};
  const Rows gated = {space_.wave_gated, RoundUp(layer.down->depth(), kColumnMultiple), true};
  const Rows results = {space_.wave_results, layer.out.width, false};
  // A quantised product finds its rows by itself.
  if (layer.gate_up->floats) {
    products_.ForEachRow(
        groups_, [&](int /*expert*/, int row) { CopyRow(layer.in, token_of_[row], inputs, row); });
  }
  // Experts that each have their own order of inputs cannot share a token's prepared row.
  const bool reorders = layer.gate_up->reorders_inputs();
  if (reorders) {
    products_.Prepare(*layer.gate_up, groups_, layer.in, space_.wave_prepared, token_of_.data());
  }
  products_.Multiply({.matrix = layer.gate_up,
                      .groups = groups_,
                      .in = inputs,
                      .prepared = reorders ? space_.wave_prepared : space_.prepared,
                      .in_rows = reorders ? nullptr : token_of_.data(),
                      .epilogue = {.bias = layer.gate_up_bias,
                                   .gates = layer.down->depth(),
                                   .activation = layer.activation},
                      .out = gated});
  products_.Prepare(*layer.down, groups_, gated, space_.wave_prepared);
  products_.Multiply({.matrix = layer.down,
                      .groups = groups_,
                      .in = gated,
                      .prepared = space_.wave_prepared,
                      .epilogue = {.bias = layer.down_bias},
                      .out = results});
  return results;
}

void ExpertRunner::AddWave(const ExpertLayer& layer, const Rows& results, bool is_first) {
  pool_.ForEachRow(layer.tokens, [&](int token) {
    std::array<ScaledRow, kMaxChosenExperts + 1> terms;
    size_t count = 0;
    float* out = layer.out.Row(token);
    const float* start = is_first ? nullptr : out;
    if (is_first && layer.shared.data != nullptr) {
      const float* shared = layer.shared.Row(token);
      if (layer.shared_gate == nullptr) {
        start = shared;
      } else {
        terms[count++] = {shared, simd_.sigmoid_of_dot(layer.shared_gate, layer.in.Row(token),
                                                       layer.gate_up->depth())};
      }
    }
    const float* shares = layer.routing.Row(token) + layer.chosen;
    for (int place = 0; place < layer.chosen; ++place) {
      const int row = row_of_[token * layer.chosen + place];
      if (row >= 0) terms[count++] = {results.Row(row), shares[place]};
    }
    if (count == 0 && !is_first) return;
    simd_.add_rows(start, {terms.data(), count}, layer.out.width, out);
  });
}

}  // namespace rekindle::cpu
