#include "engine/program/ops.h"

#include "engine/program/op_fields.h"

namespace rekindle {
namespace {

std::vector<int> IdsUsedAs(const Op& op, FieldUse one, FieldUse other) {
  std::vector<int> ids;
  ForEachId(op, [&](FieldUse use, int id) {
    if (use == one || use == other) ids.push_back(id);
  });
  return ids;
}

}  // namespace

std::string_view NameOf(const Op& op) {
  return std::visit([]<typename Type>(const Type&) { return Type::kName; }, op);
}

std::vector<ValueId> ValuesRead(const Op& op) {
  return IdsUsedAs(op, FieldUse::kRead, FieldUse::kUpdated);
}

std::vector<ValueId> ValuesWritten(const Op& op) {
  return IdsUsedAs(op, FieldUse::kWritten, FieldUse::kUpdated);
}

std::vector<WeightId> WeightsRead(const Op& op) {
  return IdsUsedAs(op, FieldUse::kWeight, FieldUse::kWeight);
}

void ReplaceValue(Op& op, ValueId from, ValueId to) {
  ForEachId(op, [&](FieldUse use, int& id) {
    if (use != FieldUse::kWeight && id == from) id = to;
  });
}

}  // namespace rekindle
