#include "engine/cpu/program_runner.h"

#include <algorithm>
#include <variant>

#include "core/base/status.h"

namespace rekindle::cpu {

ProgramRunner::ProgramRunner(const SimdKernels& simd, const Model& model, const PagePool& pages,
                             WorkerPool& pool, const Workspace& space)
    : simd_(simd),
      program_(model.program),
      pool_(pool),
      space_(space),
      pass_(model, space),
      products_(simd, pool, space.scratch),
      experts_(simd, pool, products_, space),
      attention_(simd, pass_, pages, pool, space),
      recurrent_(simd, pass_, pages, pool, space.scratch) {}

void ProgramRunner::RunPass(std::span<const SlicePart> parts, int first_logits_row) {
  pass_.Begin(parts, first_logits_row);
  attention_.ComputeRotations();
  for (const Op& op : program_.ops) std::visit([this](const auto& each) { Run(each); }, op);
}

std::vector<float> ProgramRunner::Read(ValueId id, int rows) const {
  if (id < 0 || id >= std::ssize(program_.values) || rows > pass_.RowsOf(id)) return {};
  const Rows from = pass_.ValueOf(id);
  if (from.data == nullptr) return {};
  std::vector<float> values;
  for (int row = 0; row < rows; ++row) {
    for (int column = 0; column < pass_.WidthOf(id); ++column) {
      values.push_back(from.Row(row)[from.Offset(column)]);
    }
  }
  return values;
}

void ProgramRunner::Run(const op::Embed& op) {
  const CpuWeight& table = pass_.WeightOf(op.table);
  const int width = pass_.WidthOf(op.out);
  REKINDLE_CHECK(table.depth() == width && table.columns() >= program_.vocab);
  const Rows out = pass_.ValueOf(op.out);
  // A row is spread over many cache lines of the table, so even one is worth a task.
  pool_.Run(pass_.RowsOf(op.out), [&](int row, int /*thread*/) {
    float* values = out.Row(row);
    table.ReadColumn(pass_.rows()[row].token, values);
    for (float& value : std::span(values, width)) value *= op.scale;
    std::fill(values + width, values + out.width, 0.0F);
  });
}

void ProgramRunner::Run(const op::Norm& op) {
  const int width = pass_.WidthOf(op.residual);
  const NormTask task = {
      .op = op,
      .width = width,
      .residual = pass_.ValueOf(op.residual),
      .addend = {pass_.ValueOf(op.addend), pass_.VectorOf(op.addend_norm, width)},
      .sum_scale = op.sum_scale ? *pass_.VectorOf(op.sum_scale, 1) : 1,
      .scale = pass_.VectorOf(op.scale, width),
      .out = pass_.ValueOf(op.out)};
  pool_.ForEachRow(pass_.RowsOf(op.out), [&](int row) { simd_.add_and_norm(task, row); });
}

void ProgramRunner::Run(const op::Sum& op) {
  const int width = pass_.WidthOf(op.out);
  const SumTask task = {.width = width,
                        .first = {pass_.ValueOf(op.first), pass_.VectorOf(op.first_norm, width)},
                        .second = {pass_.ValueOf(op.second), pass_.VectorOf(op.second_norm, width)},
                        .epsilon = op.epsilon,
                        .out = pass_.ValueOf(op.out)};
  pool_.ForEachRow(pass_.RowsOf(op.out), [&](int row) { simd_.add_terms(task, row); });
}

void ProgramRunner::MultiplyDense(ValueId in, WeightId matrix, const Epilogue& epilogue,
                                  ValueId out) {
  const RowGroup all_rows = {.rows = pass_.RowsOf(in)};
  const GroupedProduct product = {.matrix = &pass_.WeightOf(matrix),
                                  .groups = {&all_rows, 1},
                                  .in = pass_.ValueOf(in),
                                  .prepared = space_.prepared,
                                  .epilogue = epilogue,
                                  .out = pass_.ValueOf(out)};
  products_.Prepare(*product.matrix, product.groups, product.in, space_.prepared);
  products_.Multiply(product);
}

const float* ProgramRunner::BiasOf(std::optional<WeightId> bias, WeightId matrix) const {
  const int matrices = program_.weights[matrix].matrices();
  return pass_.VectorOf(bias, matrices * pass_.WeightOf(matrix).columns());
}

void ProgramRunner::Run(const op::Linear& op) {
  MultiplyDense(op.in, op.matrix,
                {.bias = BiasOf(op.bias, op.matrix), .scale = op.scale, .soft_cap = op.soft_cap},
                op.out);
}

void ProgramRunner::Run(const op::GatedLinear& op) {
  MultiplyDense(op.in, op.gate_up, {.activation = op.activation}, op.out);
}

void ProgramRunner::Run(const op::Route& op) {
  const int experts = pass_.WidthOf(op.scores);
  REKINDLE_CHECK(experts <= kMaxExperts && op.top_k <= std::min(experts, kMaxChosenExperts));
  const RouteTask task = {.op = op,
                          .experts = experts,
                          .scores = pass_.ValueOf(op.scores),
                          .sigmoid_bias = pass_.VectorOf(op.sigmoid_bias, experts),
                          .expert_scales = pass_.VectorOf(op.expert_scales, experts),
                          .out = pass_.ValueOf(op.out)};
  pool_.ForEachRow(pass_.RowsOf(op.out), [&](int row) { simd_.route(task, row); });
}

void ProgramRunner::Run(const op::Experts& op) {
  experts_.Run({.tokens = pass_.RowsOf(op.out),
                .experts = program_.weights[op.down].experts,
                .chosen = pass_.WidthOf(op.routing) / 2,
                .gate_up = &pass_.WeightOf(op.gate_up),
                .gate_up_bias = BiasOf(op.gate_up_bias, op.gate_up),
                .activation = op.activation,
                .down = &pass_.WeightOf(op.down),
                .down_bias = BiasOf(op.down_bias, op.down),
                .in = pass_.ValueOf(op.in),
                .routing = pass_.ValueOf(op.routing),
                .shared = pass_.ValueOf(op.shared),
                .shared_gate = pass_.VectorOf(op.shared_gate, pass_.WidthOf(op.in)),
                .out = pass_.ValueOf(op.out)});
}

void ProgramRunner::Run(const op::SigmoidGate& op) {
  const Rows gate = pass_.ValueOf(op.gate);
  const Rows value = pass_.ValueOf(op.value);
  const int width = pass_.WidthOf(op.value);
  pool_.ForEachRow(pass_.RowsOf(op.value),
                   [&](int row) { simd_.apply_gate(gate.Row(row), width, value.Row(row)); });
}

void ProgramRunner::Run(const op::GatedNorm& op) {
  const int width = pass_.WidthOf(op.out);
  const int scales = program_.weights[op.scale].columns;
  REKINDLE_CHECK(width % op.run_columns == 0 && (scales == width || scales == op.run_columns));
  const GatedNormTask task = {
      .op = op,
      .width = width,
      .in = pass_.ValueOf(op.in),
      .gate = pass_.ValueOf(op.gate).From(op.first_gate_column),
      .scale = {pass_.VectorOf(op.scale, scales), static_cast<size_t>(scales)},
      .out = pass_.ValueOf(op.out)};
  pool_.ForEachRow(pass_.RowsOf(op.out), [&](int row) { simd_.gate_and_norm(task, row); });
}

void ProgramRunner::Run(const op::KeepRows& op) {
  const Rows in = pass_.ValueOf(op.in);
  const Rows out = pass_.ValueOf(op.out);
  pool_.ForEachRow(pass_.RowsOf(op.out),
                   [&](int row) { CopyRow(in, pass_.sampled_rows()[row], out, row); });
}

}  // namespace rekindle::cpu
