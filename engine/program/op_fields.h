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
      auto& [residual, addend, addend_scale, scale, epsilon, out] = fields;
      each(addend ? kUpdated : kRead, residual);
      each(kRead, addend);
      each(kWeight, scale);
      each(kNumber, addend_scale, epsilon);
      each(kWritten, out);
    } else if constexpr (std::is_same_v<Type, op::Linear>) {
      auto& [in, matrix, bias, scale, out] = fields;
      each(kRead, in);
      each(kWeight, matrix, bias);
      each(kNumber, scale);
      each(kWritten, out);
    } else if constexpr (std::is_same_v<Type, op::GatedLinear>) {
      auto& [in, gate_up, out] = fields;
      each(kRead, in);
      each(kWeight, gate_up);
      each(kWritten, out);
    } else if constexpr (std::is_same_v<Type, op::Route>) {
      auto& [scores, top_k, renormalizes, out] = fields;
      each(kRead, scores);
      each(kNumber, top_k, renormalizes);
      each(kWritten, out);
    } else if constexpr (std::is_same_v<Type, op::Experts>) {
      auto& [in, routing, gate_up, down, shared, out] = fields;
      each(kRead, in, routing, shared);
      each(kWeight, gate_up, down);
      each(kWritten, out);
    } else if constexpr (std::is_same_v<Type, op::Rope>) {
      auto& [qkv, kv_layer, frequencies, query_scale, key_scale, epsilon] = fields;
      each(kUpdated, qkv);
      each(kWeight, query_scale, key_scale);
      each(kNumber, kv_layer, frequencies, epsilon);
    } else if constexpr (std::is_same_v<Type, op::Attention>) {
      auto& [qkv, kv_layer, scale, only_sampled_rows_matter, out] = fields;
      each(kRead, qkv);
      each(kNumber, kv_layer, scale, only_sampled_rows_matter);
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
