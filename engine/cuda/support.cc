#include "engine/cuda/support.h"

#include <algorithm>
#include <variant>

namespace rekindle {
namespace {

// There is no overload for operations in general, so a new one does not compile until it has one.
class OpSupport {
 public:
  explicit OpSupport(const Program& program) : program_(program) {}

  Status operator()(const op::Embed& op) const { return Columns(op.table); }
  Status operator()(const op::Norm& op) const { return Columns(op.scale); }
  Status operator()(const op::KeepRows& /*op*/) const { return OkStatus(); }
  Status operator()(const op::Rope& op) const { return HeadSize(op.group); }
  Status operator()(const op::Sum& op) const { return ValueWidth(op.out); }
  Status operator()(const op::SigmoidGate& op) const { return ValueWidth(op.value); }

  Status operator()(const op::Conv& /*op*/) const { return OkStatus(); }
  Status operator()(const op::DeltaRule& /*op*/) const { return StateKeySize(); }
  Status operator()(const op::StateSpace& /*op*/) const { return StateKeySize(); }
  Status operator()(const op::GatedNorm& /*op*/) const { return OkStatus(); }

  Status operator()(const op::Linear& op) const {
    RETURN_IF_ERROR(Columns(op.matrix));
    if (program_.values[op.out].kind != ValueKind::kResult) return OkStatus();
    if (op.soft_cap != 0) return Unimplemented("only scores and logits take a soft cap");
    return Rows(op.matrix, 1);
  }

  Status operator()(const op::GatedLinear& op) const { return GateUp(op.gate_up); }

  Status operator()(const op::Experts& op) const {
    RETURN_IF_ERROR(ExpertCount(program_.weights[op.gate_up].experts));
    RETURN_IF_ERROR(GateUp(op.gate_up));
    return Columns(op.down);
  }

  Status operator()(const op::Route& op) const {
    const int experts = program_.values[op.scores].width;
    if (op.top_k < 1 || op.top_k > std::min(experts, kMaxChosenExperts)) {
      return Unimplemented("its kernel chooses 1 to {} experts, and this model chooses {} of {}",
                           kMaxChosenExperts, op.top_k, experts);
    }
    return ExpertCount(experts);
  }

  // The kernels find the highest score before they scale the scores.
  Status operator()(const op::Attention& op) const {
    if (op.scale > 0) return HeadSize(op.group);
    return Unimplemented("its kernels take a positive scale, and this model's is {}", op.scale);
  }

 private:
  Status ValueWidth(ValueId value) const {
    const int width = program_.values[value].width;
    if (width % kCudaWidthMultiple == 0) return OkStatus();
    return Unimplemented("its kernels take widths that are multiples of {}, and this model's is {}",
                         kCudaWidthMultiple, width);
  }

  Status HeadSize(CacheGroup group) const {
    const int size = program_.kv[group].head_size;
    if (size == 64 || size == 128 || size == 256 || size == 512) return OkStatus();
    return Unimplemented("its kernels take head sizes 64, 128, 256 and 512, and this model's is {}",
                         size);
  }

  Status StateKeySize() const {
    const int size = program_.kv.state.key_size;
    if (size <= kCudaMostStateKeySize) return OkStatus();
    return Unimplemented("its kernels take states with keys of up to {}, and this model's have {}",
                         kCudaMostStateKeySize, size);
  }

  static Status ExpertCount(int experts) {
    if (experts <= kMaxExperts) return OkStatus();
    return Unimplemented("its kernels take up to {} experts, and this model has {}", kMaxExperts,
                         experts);
  }

  Status GateUp(WeightId id) const {
    RETURN_IF_ERROR(Columns(id));
    return Rows(id, program_.weights[id].role == WeightRole::kGateUp ? 2 : 1);
  }

  Status Columns(WeightId id) const {
    const Weight& weight = program_.weights[id];
    const bool is_tiled = weight.experts > 0 || weight.encoding.format != WeightFormat::kFloat;
    if (is_tiled && weight.columns > kCudaMostTiledColumns) {
      return Unimplemented("its kernels take up to {} inputs, and {} has {}", kCudaMostTiledColumns,
                           weight.name(), weight.columns);
    }
    return Width(id, weight.columns);
  }

  Status Rows(WeightId id, int parts) const { return Width(id, program_.weights[id].rows / parts); }

  Status Width(WeightId id, int width) const {
    if (width % kCudaWidthMultiple == 0) return OkStatus();
    return Unimplemented("its kernels take widths that are multiples of {}, and {} has one of {}",
                         kCudaWidthMultiple, program_.weights[id].name(), width);
  }

  const Program& program_;
};

}  // namespace

Status CheckCudaSupport(const Program& program) {
  for (const Op& op : program.ops) {
    if (const Status status = std::visit(OpSupport(program), op); !status.ok()) {
      return WithContext(status, fmt::format("CUDA cannot run {}", NameOf(op)));
    }
  }
  return OkStatus();
}

}  // namespace rekindle
