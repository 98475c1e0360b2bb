// Causal attention over the pages of a KvPool (see layout.h), with an online softmax.
//
// A query processes its keys in spans that start at fixed positions, so its result does not depend
// on its batch. A tile of queries is scored against the same keys. A key that only the tile's later
// queries may see gets a weight of exactly zero for the others, and stored values are finite, so
// their sums stay as they were. Scores past the last stored key are masked, and values there are
// never read.
//
// 8-bit KV is multiplied without being scaled first. A key's scale is applied to its scores, and a
// value's scale to its weights.
#if defined(REKINDLE_CPU_ATTENTION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REKINDLE_CPU_ATTENTION_INL_H
#undef REKINDLE_CPU_ATTENTION_INL_H
#else
#define REKINDLE_CPU_ATTENTION_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <type_traits>

#include "engine/cpu/product-inl.h"
#include "engine/cpu/simd_kernels.h"

HWY_BEFORE_NAMESPACE();
namespace rekindle::cpu::HWY_NAMESPACE {

template <typename Format>
class Attention {
 public:
  Attention(const AttentionLayer& layer, const AttentionTask& task, float* scratch)
      : layer_(layer),
        task_(task),
        head_size_(layer.layout.head_size),
        group_(layer.layout.heads / layer.layout.kv_heads),
        queries_{scratch, RoundUp(head_size_, kColumnMultiple), true},
        sums_{queries_.Row(kMaxTaskRows), queries_.width, true},
        scores_{sums_.Row(kMaxTaskRows), kSpanTokens, true},
        totals_{scores_.Row(kTileRows), kChunkColumns, false},
        peaks_(totals_.Row(kMaxTaskRows)) {}

  void Run() {
    for (int query = 0; query < task_.queries; ++query) Begin(query);
    // The loop over spans is outermost, so that each span is read from memory once for all the
    // task's tiles.
    for (int start = 0; start < KeysOf(task_.queries - 1); start += kSpanTokens) {
      for (int query = 0; query < task_.queries; query += kProductRows) {
        TakeInSpan(start, query, std::min(kProductRows, task_.queries - query));
      }
    }
    for (int query = 0; query < task_.queries; ++query) Finish(query);
  }

 private:
  static constexpr float kMasked = -std::numeric_limits<float>::infinity();
  static constexpr bool kScaled = std::is_same_v<Format, Int8Format>;
  static constexpr ptrdiff_t kPanelBytes = kPanelColumns * Format::kBytes;

  int TokenOf(int query) const { return (task_.first_query + query) / group_; }
  int KeysOf(int query) const { return task_.position + TokenOf(query) + 1; }
  int ColumnOf(int query) const {
    return (task_.kv_head * group_ + (task_.first_query + query) % group_) * head_size_;
  }
  const std::byte* KeysAt(int position) const {
    return layer_.kv.Keys(task_.blocks[position / kBlockTokens], layer_.layer, task_.kv_head);
  }
  const std::byte* ValuesAt(int position) const {
    return layer_.kv.Values(task_.blocks[position / kBlockTokens], layer_.layer, task_.kv_head);
  }
  const uint16_t* ScalesAt(int position) const {
    return layer_.kv.Scales(task_.blocks[position / kBlockTokens], layer_.layer, task_.kv_head);
  }

  void Begin(int query) {
    // The queries are scaled by log2(e) too, so that softmax can use powers of 2.
    const Vector scale =
        Splat(static_cast<float>(std::numbers::log2e / std::sqrt(head_size_) * layer_.scale));
    const float* from = layer_.qkv.Row(task_.row + TokenOf(query)) + ColumnOf(query);
    float* scaled = queries_.Row(query);
    float* sums = sums_.Row(query);
    for (int i = 0; i < head_size_; i += kLanes) {
      hn::Store(hn::Mul(hn::Load(kFloats, from + i), scale), kFloats, scaled + TiledOffset(i));
      hn::Store(hn::Zero(kFloats), kFloats, sums + TiledOffset(i));
    }
    hn::Store(hn::Zero(kFloats), kFloats, totals_.Row(query));
    peaks_[query] = kMasked;
  }

  void TakeInSpan(int start, int first_query, int rows) {
    const int keys = std::min(kSpanTokens, KeysOf(first_query + rows - 1) - start);
    if (keys <= 0) return;
    if constexpr (kScaled) PrefetchScales(start, keys);
    Score(start, keys, first_query, rows);
    if constexpr (kScaled) ApplyScales(start, keys, rows, 0);
    for (int row = 0; row < rows; ++row) {
      Mask(scores_.Row(row), std::max(0, KeysOf(first_query + row) - start), keys);
      RaisePeak(first_query + row, scores_.Row(row), keys);
    }
    for (int row = 0; row < rows; ++row) UpdateShares(first_query + row, scores_.Row(row), keys);
    if constexpr (kScaled) ApplyScales(start, keys, rows, kBlockTokens);
    AddValues(start, keys, first_query, rows);
  }

  HWY_INLINE void PrefetchScales(int start, int keys) const {
    constexpr int kPerLine = kCacheLineBytes / sizeof(uint16_t);
    for (int key = 0; key < keys; key += kBlockTokens) {
      const uint16_t* scales = ScalesAt(start + key);
      for (int i = 0; i < 2 * kBlockTokens; i += kPerLine) __builtin_prefetch(scales + i);
    }
  }

  // Multiplies each key's column of `scores_` by a scale. `offset` is 0 for the keys' scales, and
  // kBlockTokens for the values'.
  void ApplyScales(int start, int keys, int rows, int offset) {
    const hn::Rebind<uint16_t, Floats> halves;
    float* const scores = scores_.data;
    for (int first = 0; first < keys; first += kBlockTokens) {
      const uint16_t* scales = ScalesAt(start + first) + offset;
      for (int i = 0; i < std::min(kBlockTokens, keys - first); i += kLanes) {
        const auto bits = hn::ShiftLeft<16>(hn::PromoteTo(kWords, hn::LoadU(halves, scales + i)));
        float* column = scores + TiledOffset(first + i);
        for (ptrdiff_t row = 0; row < rows; ++row) {
          Scale(column + row * kChunkColumns, hn::BitCast(kFloats, bits));
        }
      }
    }
  }

  void Score(int start, int keys, int first_query, int rows) {
    Product product = {.left = queries_.Row(first_query),
                       .depth_stride = kBlockTokens * Format::kBytes,
                       .panel_stride = kPanelBytes,
                       .depth = head_size_,
                       .sums = scores_.data,
                       .ahead_stride = kPanelBytes,
                       .ahead_panel_stride = head_size_ * kPanelBytes};
    for (int key = 0; key < keys; key += kBlockTokens) {
      const int next = key + kBlockTokens;
      product.right = KeysAt(start + key);
      product.ahead = next < keys ? KeysAt(start + next) : ValuesAt(start);
      product.first_column = key;
      Multiply<Format>(product, rows, DivideUp(std::min(next, keys) - key, kPanelColumns));
    }
  }

  static void Mask(float* scores, int visible, int keys) {
    for (int key = visible / kLanes * kLanes; key < keys; key += kLanes) {
      float* at = scores + TiledOffset(key);
      const auto kept = hn::FirstN(kFloats, std::max(0, visible - key));
      hn::Store(hn::IfThenElse(kept, hn::Load(kFloats, at), Splat(kMasked)), kFloats, at);
    }
  }

  // Updates the query's peak, which is its highest score so far, and rescales what was summed under
  // the old peak.
  void RaisePeak(int query, const float* scores, int keys) {
    const Vector old_peak = Splat(peaks_[query]);
    Vector peak = old_peak;
    for (int key = 0; key < keys; key += kLanes) {
      peak = hn::Max(peak, hn::Load(kFloats, scores + TiledOffset(key)));
    }
    peak = hn::MaxOfLanes(kFloats, peak);
    peaks_[query] = hn::GetLane(peak);
    const Vector fade = Exp2(hn::Sub(old_peak, peak));
    Scale(totals_.Row(query), fade);
    float* sums = sums_.Row(query);
    for (int i = 0; i < head_size_; i += kLanes) Scale(sums + TiledOffset(i), fade);
  }

  static HWY_INLINE void Scale(float* at, Vector factor) {
    hn::Store(hn::Mul(hn::Load(kFloats, at), factor), kFloats, at);
  }

  // Turns scores into weights.
  void UpdateShares(int query, float* scores, int keys) {
    const Vector peak = Splat(peaks_[query]);
    Vector total = hn::Load(kFloats, totals_.Row(query));
    for (int key = 0; key < keys; key += kLanes) {
      float* at = scores + TiledOffset(key);
      const Vector weight = Exp2(hn::Sub(hn::Load(kFloats, at), peak));
      hn::Store(weight, kFloats, at);
      total = hn::Add(total, weight);
    }
    hn::Store(total, kFloats, totals_.Row(query));
  }

  void AddValues(int start, int keys, int first_query, int rows) {
    const int last_key = KeysOf(task_.queries - 1) - 1;
    Product product = {.depth_stride = head_size_ * Format::kBytes,
                       .panel_stride = kPanelBytes,
                       .sums = sums_.Row(first_query),
                       .accumulate = true,
                       .ahead_stride = kPanelBytes,
                       .ahead_panel_stride = kBlockTokens * kPanelBytes};
    for (int key = 0; key < keys; key += kBlockTokens) {
      const int next = key + kBlockTokens;
      product.left = scores_.data + TiledOffset(key);
      product.right = ValuesAt(start + key);
      product.ahead =
          next < keys ? ValuesAt(start + next) : KeysAt(std::min(start + next, last_key));
      product.depth = std::min(next, keys) - key;
      Multiply<Format>(product, rows, DivideUp(head_size_, kPanelColumns));
    }
  }

  void Finish(int query) {
    const Vector scale = Splat(1 / SumOf(hn::Load(kFloats, totals_.Row(query))));
    const float* sums = sums_.Row(query);
    float* to = layer_.attended.Row(task_.row + TokenOf(query)) + TiledOffset(ColumnOf(query));
    for (int i = 0; i < head_size_; i += kLanes) {
      const size_t offset = TiledOffset(i);
      hn::Store(hn::Mul(hn::Load(kFloats, sums + offset), scale), kFloats, to + offset);
    }
  }

  const AttentionLayer& layer_;
  const AttentionTask& task_;
  const int head_size_;
  const int group_;
  const Rows queries_;  // [query][head_size]
  const Rows sums_;     // [query][head_size]: sums of values times weights
  const Rows scores_;   // [query of one tile][key of one span]
  const Rows totals_;   // [query][lane]: sums of weights
  float* const peaks_;  // [query]
};

inline void Attend(const AttentionLayer& layer, const AttentionTask& task, float* scratch) {
  if (layer.layout.type == KvType::k8Bit) return Attention<Int8Format>(layer, task, scratch).Run();
  Attention<F16Format>(layer, task, scratch).Run();
}

}  // namespace rekindle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
