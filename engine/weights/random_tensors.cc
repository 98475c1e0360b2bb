#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <future>
#include <vector>

#include "engine/sampling/counter_random.h"
#include "engine/weights/tensor_source.h"

namespace rekindle {
namespace {

class Random final : public TensorSource {
 public:
  explicit Random(uint64_t seed) : seed_(seed) {}

  ElementType TypeOf(const TensorSpec& /*tensor*/) const override { return ElementType::kBf16; }

  Status Read(const TensorSpec& tensor, std::span<std::byte> bytes) const override {
    // A matrix's elements have a variance of 1 / columns, which keeps its input's scale.
    const bool is_matrix = tensor.shape.size() == 2;
    const float spread = is_matrix ? std::sqrt(3 / static_cast<float>(tensor.columns())) : 0.25F;
    const float middle = tensor.name.ends_with("norm.weight") ? 1 : 0;

    uint64_t seed = seed_;
    for (const unsigned char letter : tensor.name) seed = CounterRandom(seed).At(letter);
    const CounterRandom random(seed);
    const auto fill = [&](size_t begin, size_t end) {
      for (size_t at = begin; at < end; at += 2) {
        const float unit = static_cast<float>(static_cast<int32_t>(random.At(at))) * 0x1p-31F;
        const auto bf16 =
            static_cast<uint16_t>(std::bit_cast<uint32_t>(middle + spread * unit) >> 16);
        std::memcpy(&bytes[at], &bf16, sizeof bf16);
      }
    };
    // This uses several threads, because one core needs half a minute for 8 billion weights.
    const size_t part = std::max<size_t>(1 << 22, bytes.size() / 32 * 2);
    std::vector<std::future<void>> parts;
    for (size_t at = 0; at < bytes.size(); at += part) {
      parts.push_back(std::async(fill, at, std::min(at + part, bytes.size())));
    }
    for (std::future<void>& filled : parts) filled.get();
    return OkStatus();
  }

 private:
  uint64_t seed_;
};

}  // namespace

std::unique_ptr<TensorSource> RandomTensors(uint64_t seed) {
  return std::make_unique<Random>(seed);
}

}  // namespace rekindle
