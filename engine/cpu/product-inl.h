// The one inner loop behind matrix products and both products of attention. The depth is the
// dimension that is summed over, and a panel is two vectors' worth of output columns.
//
// Lanes hold different outputs, and each output is one chain of multiply-adds in order of depth.
// Nothing is summed across lanes, so an output's bits do not depend on the tile that computes it.
#if defined(REKINDLE_CPU_PRODUCT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REKINDLE_CPU_PRODUCT_INL_H
#undef REKINDLE_CPU_PRODUCT_INL_H
#else
#define REKINDLE_CPU_PRODUCT_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "engine/cpu/formats-inl.h"
#include "engine/cpu/layout.h"

HWY_BEFORE_NAMESPACE();
namespace rekindle::cpu::HWY_NAMESPACE {

// Each row needs two registers for its sums. This many rows leave at least four for the operands.
inline constexpr int kProductRows = kRegisters == 32 ? kTileRows : kTileRows / 2;
// With this many rows or fewer, a tile takes two panels at once. Otherwise each multiply-add would
// have to wait for the previous one of the same sum.
inline constexpr int kFewRows = kRegisters == 32 ? 3 : 2;

// sums = left * right, or sums += left * right. `left` and `sums` are rows of tiled matrices.
struct Product {
  const float* left = nullptr;
  const std::byte* right = nullptr;
  ptrdiff_t depth_stride = 0;  // Bytes of `right` from one step of depth to the next.
  ptrdiff_t panel_stride = 0;  // Bytes of `right` from one panel to the next.
  int depth = 0;
  uint16_t trimmed_base = 0;  // Only for TrimmedFormat, whose depth is a multiple of kChunkColumns.
  float* sums = nullptr;
  int first_column = 0;  // The first column of `sums` to write.
  bool accumulate = false;
  // The memory to prefetch meanwhile. It is walked in step with `right`, but by its own strides.
  const std::byte* ahead = nullptr;
  ptrdiff_t ahead_stride = 0;
  ptrdiff_t ahead_panel_stride = 0;
};

// A tile of sums that stay in registers. For that, every loop over them must be unrolled.
template <typename Format, int kRows, int kPanels>
class RegisterTile {
 public:
  // Computes the product's panels from `panel` on.
  static void Multiply(const Product& product, int panel) {
    const int column = product.first_column + panel * kPanelColumns;
    RegisterTile tile;
    tile.Load(product, column);
    if constexpr (std::is_same_v<Format, TrimmedFormat>) {
      tile.SumTrimmed(product, panel);
    } else {
      tile.Sum(product, panel);
    }
    tile.Store(product, column);
  }

 private:
  static constexpr int kVectors = 2 * kPanels;
  static constexpr int kUnroll = 4;
  static constexpr int kStepsPerLine = std::max<int>(1, kCacheLineBytes / kStepBytes<Format>);

  HWY_INLINE void Load(const Product& product, int column) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      const float* from = Opaque(product.sums + TiledOffset(column + v * kLanes));
#pragma GCC unroll 12
      for (ptrdiff_t row = 0; row < kRows; ++row) {
        sums_[row][v] =
            product.accumulate ? hn::Load(kFloats, from + row * kChunkColumns) : hn::Zero(kFloats);
      }
    }
  }

  HWY_INLINE void Store(const Product& product, int column) const {
    float* const sums = product.sums;
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      float* to = Opaque(sums + TiledOffset(column + v * kLanes));
#pragma GCC unroll 12
      for (ptrdiff_t row = 0; row < kRows; ++row) {
        hn::Store(sums_[row][v], kFloats, to + row * kChunkColumns);
      }
    }
  }

  HWY_INLINE void Sum(const Product& product, int panel) {
    const ptrdiff_t panel_stride = product.panel_stride;
    const float* left = product.left;
    const std::byte* right = product.right + panel * panel_stride;
    const std::byte* ahead = product.ahead + panel * product.ahead_panel_stride;
    for (int chunks = product.depth / kChunkColumns; chunks > 0; --chunks) {
      PrefetchLeft(left);
#pragma GCC unroll 1
      for (const float* end = left + kChunkColumns; left != end; left += kUnroll) {
#pragma GCC unroll 4
        for (int i = 0; i < kUnroll; ++i) {
          if (i % kStepsPerLine == 0) PrefetchRight(ahead, product.ahead_panel_stride);
          Step(left + i, right, panel_stride);
          right += product.depth_stride;
          ahead += product.ahead_stride;
        }
      }
      left += kChunkFloats - kChunkColumns;
    }
    for (const float* end = left + product.depth % kChunkColumns; left != end; ++left) {
      Step(left, right, panel_stride);
      right += product.depth_stride;
    }
  }

  HWY_INLINE void SumTrimmed(const Product& product, int panel) {
    static_assert(kPanels == 1);
    const auto base = hn::Set(kWords, product.trimmed_base * 0x10001U);
    const float* left = product.left;
    const std::byte* group = product.right + panel * product.panel_stride;
    const std::byte* ahead = product.ahead + panel * product.ahead_panel_stride;
    const ptrdiff_t ahead_stride = product.ahead_stride;
    Vector columns[kVectors];
    for (int chunks = product.depth / kChunkColumns; chunks > 0; --chunks) {
      PrefetchLeft(left);
#pragma GCC unroll 1
      for (const float* end = left + kChunkColumns; left != end; left += kGroupSteps) {
#pragma GCC unroll 4
        for (int i = 0; i < kGroupSteps; ++i, ahead += ahead_stride) __builtin_prefetch(ahead);
        if (HWY_UNLIKELY(IsPlainGroup(group))) {
          const std::byte* plain = PlainGroupOf(group);
#pragma GCC unroll 1
          for (int i = 0; i < kGroupSteps; ++i, plain += kPlainStepBytes) {
            // The plain groups lie in the order in which they are needed.
            __builtin_prefetch(plain + 4 * kPlainGroupBytes);
            Bf16Format::Widen(plain, columns[0], columns[1]);
            AddProducts(left + i, columns);
          }
        } else {
#pragma GCC unroll 4
          for (int i = 0; i < kGroupSteps; ++i) {
            Bf16Format::Widen(Format::LoadPairs(group, i, base), columns[0], columns[1]);
            AddProducts(left + i, columns);
          }
        }
        group += kTrimmedGroupBytes;
      }
      left += kChunkFloats - kChunkColumns;
    }
  }

  // `left` is prefetched because the first pass over it often finds it in another core's cache.
  static HWY_INLINE void PrefetchLeft(const float* chunk) {
    constexpr int kChunksAhead = 4;
#pragma GCC unroll 12
    for (ptrdiff_t row = 0; row < kRows; ++row) {
      __builtin_prefetch(chunk + kChunksAhead * kChunkFloats + row * kChunkColumns);
    }
  }

  // This prefetches into the L1 cache, although a strip of columns may not fit there, because
  // prefetching into L2 is slower on Zen 5.
  static HWY_INLINE void PrefetchRight(const std::byte* ahead, ptrdiff_t panel_stride) {
    __builtin_prefetch(ahead);
    if constexpr (kPanels == 2) __builtin_prefetch(ahead + panel_stride);
  }

  HWY_INLINE void Step(const float* left, const std::byte* right, ptrdiff_t panel_stride) {
    Vector columns[kVectors];
    Format::Widen(right, columns[0], columns[1]);
    if constexpr (kPanels == 2) Format::Widen(right + panel_stride, columns[2], columns[3]);
    AddProducts(left, columns);
  }

  HWY_INLINE void AddProducts(const float* left, const Vector* columns) {
#pragma GCC unroll 12
    for (ptrdiff_t row = 0; row < kRows; ++row) {
      const Vector factor = Splat(left[row * kChunkColumns]);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        sums_[row][v] = AddProduct(sums_[row][v], factor, columns[v]);
      }
    }
  }

  Vector sums_[kRows][kVectors];
};

// Returns the tiles' functions, indexed by the number of rows less one.
template <typename Format, int kPanels, int... kIndex>
constexpr auto TileTable(std::integer_sequence<int, kIndex...> /*indices*/) {
  return std::array{&RegisterTile<Format, kIndex + 1, kPanels>::Multiply...};
}

// `rows` is at most kProductRows.
template <typename Format>
HWY_INLINE void Multiply(const Product& product, int rows, int panels) {
  static constexpr auto kSingle =
      TileTable<Format, 1>(std::make_integer_sequence<int, kProductRows>());
  int panel = 0;
  if constexpr (!std::is_same_v<Format, TrimmedFormat>) {
    static constexpr auto kDouble =
        TileTable<Format, 2>(std::make_integer_sequence<int, kFewRows>());
    if (rows <= kFewRows) {
      for (; panel + 2 <= panels; panel += 2) kDouble[rows - 1](product, panel);
    }
  }
  for (; panel < panels; ++panel) kSingle[rows - 1](product, panel);
}

}  // namespace rekindle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
