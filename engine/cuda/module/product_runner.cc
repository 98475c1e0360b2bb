#include "engine/cuda/module/product_runner.h"

namespace rekindle::cuda {

int64_t ProductRunner::WorkspaceBytes(const GpuInfo&, const Program&, const BackendLimits&) {
  return 0;
}

StatusOr<ProductRunner> ProductRunner::Create(const GpuInfo&, const Program&,
                                              const BackendLimits&) {
  return ProductRunner();
}

int ProductRunner::TileSlots(int, int) const { return kLeastTileSlots; }

Status ProductRunner::Multiply(const Product&, cudaStream_t) const {
  return Unimplemented("CUDA has no products for packed weights or experts");
}

Status ProductRunner::Embed(const TokenRow*, const Token*, float*, const GpuWeights&, float, int,
                            cudaStream_t) {
  return Unimplemented("CUDA cannot read a packed table");
}

}  // namespace rekindle::cuda
