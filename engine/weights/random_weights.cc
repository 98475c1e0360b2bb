#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <future>
#include <numeric>
#include <vector>

#include "engine/sampling/counter_random.h"
#include "engine/weights/load_model.h"
#include "engine/weights/weight_values.h"

namespace rekindle {
namespace {

// Sets element i of `bytes`, which are read as an array of T, to make(i). It uses several threads,
// because one core needs half a minute for 8 billion weights.
template <typename T, typename Make>
void FillInParallel(std::span<std::byte> bytes, Make make) {
  const auto fill = [&](size_t begin, size_t end) {
    for (size_t index = begin; index < end; ++index) {
      const T value = make(index);
      std::memcpy(&bytes[index * sizeof value], &value, sizeof value);
    }
  };
  const size_t count = bytes.size() / sizeof(T);
  const size_t share = std::max<size_t>(1 << 21, count / 16);
  std::vector<std::future<void>> shares;
  for (size_t at = share; at < count; at += share) {
    shares.push_back(std::async(fill, at, std::min(at + share, count)));
  }
  fill(0, std::min(share, count));
  for (std::future<void>& filled : shares) filled.get();
}

CounterRandom RandomFor(std::string_view name, uint64_t seed) {
  for (const unsigned char letter : name) seed = CounterRandom(seed).At(letter);
  return CounterRandom(seed);
}

// Returns a number from -1 to 1.
float UnitFromBits(uint64_t bits) {
  return static_cast<float>(static_cast<int32_t>(bits)) * 0x1p-31F;
}

uint16_t TruncateToBf16(float value) {
  return static_cast<uint16_t>(std::bit_cast<uint32_t>(value) >> 16);
}

// A vector's random elements lie within `spread` of `middle`.
struct VectorRange {
  float middle = 0;
  float spread = 0.25F;
};

// Gives each vector the range in which its operation matters. In particular, the heads of a state
// forget at rates that range from a few tokens to thousands.
VectorRange RangeOfVector(std::string_view name) {
  if (name.ends_with(".A_log")) return {-4, 3};
  if (name.ends_with(".sinks")) return {2, 2};
  if (name.ends_with(".conv1d.weight")) return {0, 1};
  const bool multiplies = name.ends_with("scale") || name.ends_with("scalar") ||
                          name.ends_with(".D") ||
                          (name.ends_with(".weight") && name.find("norm") != name.npos);
  return {multiplies ? 1.0F : 0.0F};
}

// A matrix's elements have a variance of 1 / columns, which keeps its input's scale.
void FillFloats(const Weight& weight, uint64_t seed, std::span<std::byte> bytes) {
  const bool is_matrix = weight.role != WeightRole::kVector;
  const VectorRange of_matrix = {0, std::sqrt(3 / static_cast<float>(weight.columns))};
  for (int expert = 0; expert < weight.matrices(); ++expert) {
    for (const WeightPart& part : weight.parts) {
      const VectorRange range = is_matrix ? of_matrix : RangeOfVector(part.name);
      const CounterRandom random = RandomFor(part.name, seed + part.first_run);
      const size_t size = size_t{2} * part.size * (is_matrix ? weight.columns : 1);
      FillInParallel<uint16_t>(bytes.first(size), [&](size_t index) {
        return TruncateToBf16(range.middle +
                              range.spread * UnitFromBits(random.At(expert * size + 2 * index)));
      });
      bytes = bytes.subspan(size);
    }
  }
}

// Returns the root mean square of what uniformly random codes stand for.
float TypicalCode(const Encoding& encoding) {
  switch (encoding.format) {
    case WeightFormat::kFp8:
      return 107;
    case WeightFormat::kInt8:
      return 74;
    case WeightFormat::kInt4:
      return encoding.has_zeros ? 6.7F : 4.6F;
    default:
      return 2.9F;
  }
}

void FillScales(const Weight& weight, const CounterRandom& random, WeightData& data) {
  const float typical =
      1 / (std::sqrt(static_cast<float>(weight.columns)) * TypicalCode(weight.encoding));
  const auto scale = [&](size_t index) {
    return typical * (1 + UnitFromBits(random.At(index)) / 2);
  };
  if (weight.encoding.format == WeightFormat::kMxfp4) {
    FillInParallel<uint8_t>(data.scales, [&](size_t index) {
      return static_cast<uint8_t>(std::bit_cast<uint32_t>(1.4F * scale(index)) >> 23);
    });
  } else if (data.type == ElementType::kF32) {
    FillInParallel<float>(data.scales, scale);
  } else if (data.type == ElementType::kBf16) {
    FillInParallel<uint16_t>(data.scales,
                             [&](size_t index) { return TruncateToBf16(scale(index)); });
  } else {
    // The factor gives the number F16's exponent bias.
    FillInParallel<uint16_t>(data.scales, [&](size_t index) {
      return static_cast<uint16_t>(std::bit_cast<uint32_t>(scale(index) * 0x1p-112F) >> 13);
    });
  }
}

void FillPacked(const Weight& weight, uint64_t seed, WeightData& data) {
  const CounterRandom seeds = RandomFor(weight.name(), seed + weight.parts.front().first_run);
  const CounterRandom codes(seeds.At(0));
  const uint64_t nan_flags = weight.encoding.format == WeightFormat::kFp8 ? 0x8080808080808080U : 0;
  FillInParallel<uint64_t>(data.values, [&](size_t index) {
    // This turns each E4M3 NaN into its neighbour, which is the largest finite code.
    const uint64_t bits = codes.At(index);
    return bits ^ (((bits & 0x7f7f7f7f7f7f7f7fU) + 0x0101010101010101U) & nan_flags) >> 7;
  });
  FillScales(weight, CounterRandom(seeds.At(1)), data);
  const CounterRandom zeros(seeds.At(2));
  FillInParallel<uint8_t>(std::as_writable_bytes(std::span(data.zeros)),
                          [&](size_t index) { return static_cast<uint8_t>(zeros.At(index) % 16); });
  const CounterRandom places(seeds.At(3));
  for (size_t start = 0; start < data.input_order.size(); start += weight.columns) {
    const std::span order = std::span(data.input_order).subspan(start, weight.columns);
    std::iota(order.begin(), order.end(), 0);
    for (size_t count = order.size(); count > 1; --count) {
      std::swap(order[count - 1], order[places.At(start + count) % count]);
    }
  }
}

}  // namespace

WeightData RandomWeightData(const Weight& weight, uint64_t seed) {
  WeightData data;
  if (weight.encoding.format == WeightFormat::kFloat) {
    ResizeWeightData(weight, ElementType::kBf16, data);
    FillFloats(weight, seed, data.values);
    return data;
  }
  const ElementType half = seed % 2 == 0 ? ElementType::kBf16 : ElementType::kF16;
  ResizeWeightData(weight, weight.encoding.format == WeightFormat::kFp8 ? ElementType::kF32 : half,
                   data);
  FillPacked(weight, seed, data);
  return data;
}

}  // namespace rekindle
