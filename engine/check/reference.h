// The kernels as engine/kernels.h defines them, written plainly and with no precision below FP32.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "engine/backend.h"
#include "engine/kernels.h"
#include "engine/step.h"

namespace rekindle {

// Returns a device that only holds BF16 weights for ReferenceKernels.
std::unique_ptr<Device> NewReferenceDevice();

// Maps a layer and a block to [keys, values][KV head][token][head_size]. Elements that were never
// written are NaN.
using ReferenceKv = std::map<std::pair<int, BlockId>, std::vector<float>>;

// Computes and holds the activations of one step, in which no slice may have `carried_from`.
class ReferenceKernels final : public Kernels {
 public:
  struct Row {
    const Slice* slice = nullptr;
    int index = 0;  // The token's index in the slice.

    int position() const { return slice->position + index; }
  };

  // The arguments must outlive this.
  ReferenceKernels(const ModelShape& shape, const Step& step, ReferenceKv& kv);

  const std::vector<Row>& rows() const { return rows_; }
  // [rows][width]
  std::vector<float>& values(Activation activation) {
    return values_[static_cast<size_t>(activation)];
  }

  void Embed(const Weights& table) override;
  void Norm(const Weights& scale) override;
  void AddAndNorm(const Weights& scale) override;
  void MatMul(Activation in, const Weights& matrix, const Weights* bias, Activation out) override;
  void SwiGlu(const Weights& gate_up) override;
  void RotateAndStoreKv(int layer, const Weights* query_scale, const Weights* key_scale) override;
  void Attend(int layer) override;
  void KeepSampledRows() override;

 private:
  std::span<float> Head(Activation activation, size_t row, int head);
  // Value heads are numbered after key heads.
  std::span<float> Stored(int layer, const Slice& slice, int position, int kv_head);
  void AttendOne(int layer, size_t row, int head);

  const ModelShape& shape_;
  ReferenceKv& kv_;
  std::vector<Row> rows_;
  std::array<std::vector<float>, static_cast<size_t>(Activation::kLogits) + 1> values_;
};

}  // namespace rekindle
