// Lists the fields of each operation once, for all code that treats operations alike.
#pragma once

#include <optional>
#include <type_traits>
#include <variant>

#include "engine/program/ops.h"

namespace rekindle {

// What a field of an operation holds. kUpdated is a value that is both read and written.
enum class FieldUse { kRead, kUpdated, kWritten, kWeight, kNumber };

// Calls `visit(use, field)` for each field of `any`, which is an Op or a const Op. An optional
// field is passed as it is. The structured bindings stop compiling if an operation gains a field
// that is not listed here, which matters because a model's digest is made from these calls.
template <typename AnyOp, typename Visit>
void ForEachField(AnyOp& any, Visit visit) {
  using enum FieldUse;
  const auto each = [&](FieldUse use, auto&... fields) { (visit(use, fields), ...); };
  const auto list = [&]<typename Fields>(Fields& fields) {
    using Type = std::remove_const_t<Fields>;
    if constexpr (std::is_same_v<Type, op::Embed>) {
      auto& [table, scale, out] = fields;
      each(kWeight, table);
      each(kNumber, scale);
      each(kWritten, out);
    } else if constexpr (std::is_same_v<Type, op::Norm>) {
      auto& [residual, addend, addend_scale, addend_norm, sum_scale, scale, scale_offset, epsilon,
             out] = fields;
      each(addend ? kUpdated : kRead, residual);
      each(kRead, addend);
      each(kWeight, addend_norm, sum_scale, scale);
      each(kNumber, addend_scale, scale_offset, epsilon);
      each(kWritten, out);
    } else if constexpr (std::is_same_v<Type, op::Sum>) {
      auto& [first, first_norm, second, second_norm, epsilon, out] = fields;
      each(kRead, first, second);
      each(kWeight, first_norm, second_norm);
      each(kNumber, epsilon);
      each(kWritten, out);
    } else if constexpr (std::is_same_v<Type, op::Linear>) {
      auto& [in, matrix, bias, scale, soft_cap, out] = fields;
      each(kRead, in);
      each(kWeight, matrix, bias);
      each(kNumber, scale, soft_cap);
      each(kWritten, out);
    } else if constexpr (std::is_same_v<Type, op::GatedLinear>) {
      auto& [in, gate_up, activation, out] = fields;
      each(kRead, in);
      each(kWeight, gate_up);
      each(kNumber, activation);
      each(kWritten, out);
    } else if constexpr (std::is_same_v<Type, op::Route>) {
      auto& [scores, top_k, renormalizes, sigmoid_bias, share_scale, expert_scales, out] = fields;
      each(kRead, scores);
      each(kWeight, sigmoid_bias, expert_scales);
      each(kNumber, top_k, renormalizes, share_scale);
      each(kWritten, out);
    } else if constexpr (std::is_same_v<Type, op::Experts>) {
      auto& [in, routing, gate_up, gate_up_bias, activation, down, down_bias, shared, shared_gate,
             out] = fields;
      each(kRead, in, routing, shared);
      each(kWeight, gate_up, gate_up_bias, down, down_bias, shared_gate);
      each(kNumber, activation);
      each(kWritten, out);
    } else if constexpr (std::is_same_v<Type, op::Rope>) {
      auto& [qkv, group, kv_layer, frequencies, query_scale, key_scale, scale_offset,
             values_from_keys, normalizes_values, epsilon] = fields;
      each(kUpdated, qkv);
      each(kWeight, query_scale, key_scale);
      each(kNumber, group, kv_layer, frequencies, scale_offset, values_from_keys, normalizes_values,
           epsilon);
    } else if constexpr (std::is_same_v<Type, op::Attention>) {
      auto& [qkv, group, kv_layer, scale, sinks, only_sampled_rows_matter, out] = fields;
      each(kRead, qkv);
      each(kWeight, sinks);
      each(kNumber, group, kv_layer, scale, only_sampled_rows_matter);
      each(kWritten, out);
    } else if constexpr (std::is_same_v<Type, op::SigmoidGate>) {
      auto& [gate, value] = fields;
      each(kRead, gate);
      each(kUpdated, value);
    } else if constexpr (std::is_same_v<Type, op::Conv>) {
      auto& [in, first_column, state_layer, taps, bias, out] = fields;
      each(kRead, in);
      each(kWeight, taps, bias);
      each(kNumber, first_column, state_layer);
      each(kWritten, out);
    } else if constexpr (std::is_same_v<Type, op::DeltaRule>) {
      auto& [qkv, gates, state_layer, log_rates, step_bias, out] = fields;
      each(kRead, qkv, gates);
      each(kWeight, log_rates, step_bias);
      each(kNumber, state_layer);
      each(kWritten, out);
    } else if constexpr (std::is_same_v<Type, op::StateSpace>) {
      auto& [vkq, steps, first_step_column, state_layer, log_rates, step_bias, skip, least_step,
             greatest_step, out] = fields;
      each(kRead, vkq, steps);
      each(kWeight, log_rates, step_bias, skip);
      each(kNumber, first_step_column, state_layer, least_step, greatest_step);
      each(kWritten, out);
    } else if constexpr (std::is_same_v<Type, op::GatedNorm>) {
      auto& [in, gate, first_gate_column, run_columns, gates_first, scale, epsilon, out] = fields;
      each(kRead, in, gate);
      each(kWeight, scale);
      each(kNumber, first_gate_column, run_columns, gates_first, epsilon);
      each(kWritten, out);
    } else {
      static_assert(std::is_same_v<Type, op::KeepRows>);
      auto& [in, out] = fields;
      each(kRead, in);
      each(kWritten, out);
    }
  };
  std::visit(list, any);
}

// Calls `visit(use, id)` for each value and weight that `any` names.
template <typename AnyOp, typename Visit>
void ForEachId(AnyOp& any, Visit visit) {
  ForEachField(any, [&]<typename Field>(FieldUse use, Field& field) {
    if constexpr (std::is_same_v<std::remove_const_t<Field>, std::optional<int>>) {
      if (field) visit(use, *field);
    } else if constexpr (std::is_same_v<std::remove_const_t<Field>, int>) {
      if (use != FieldUse::kNumber) visit(use, field);
    }
  });
}

}  // namespace rekindle
