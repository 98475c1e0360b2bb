#include "engine/program/buffer_plan.h"

#include <algorithm>
#include <cstddef>

#include "engine/program/op_fields.h"

namespace rekindle {

BufferPlan PlanBuffers(const Program& program) {
  // A value is needed from the operation at `first` to the one at `last`. The logits are always
  // needed. So is a value that is read before it is written, which happens in a program that has
  // had operations removed: sharing its buffer would feed results back into the next step.
  struct Lifetime {
    int first = -1;
    int last = -1;
  };
  const int end = static_cast<int>(program.ops.size());
  std::vector<Lifetime> lifetimes(program.values.size());
  std::vector<ValueId> in_order;
  const auto begin_lifetime = [&](ValueId value, Lifetime lifetime) {
    lifetimes[value] = lifetime;
    in_order.push_back(value);
  };
  for (ValueId value = 0; value < std::ssize(program.values); ++value) {
    if (program.values[value].kind == ValueKind::kLogits) begin_lifetime(value, {0, end});
  }
  for (int index = 0; index < end; ++index) {
    ForEachId(program.ops[index], [&](FieldUse use, int value) {
      if (use == FieldUse::kWeight) return;
      if (lifetimes[value].first < 0) {
        begin_lifetime(value,
                       use == FieldUse::kWritten ? Lifetime{index, index} : Lifetime{0, end});
      }
      lifetimes[value].last = std::max(lifetimes[value].last, index);
    });
  }

  BufferPlan plan = {.buffers = {}, .buffer_of = std::vector<int>(program.values.size(), -1)};
  std::vector<int> needed_until;  // One for each buffer.
  for (const ValueId value : in_order) {
    const ValueInfo& info = program.values[value];
    size_t buffer = 0;
    while (buffer < plan.buffers.size() &&
           (plan.buffers[buffer] != info || needed_until[buffer] >= lifetimes[value].first)) {
      ++buffer;
    }
    if (buffer == plan.buffers.size()) {
      plan.buffers.push_back(info);
      needed_until.emplace_back();
    }
    needed_until[buffer] = lifetimes[value].last;
    plan.buffer_of[value] = static_cast<int>(buffer);
  }
  return plan;
}

}  // namespace rekindle
