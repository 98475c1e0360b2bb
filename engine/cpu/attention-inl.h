// Causal attention over one layer's pages (see page_pool.h), with an online softmax.
//
// A query processes its keys in spans that start at fixed positions, so its result does not depend
// on its batch. A tile of queries is scored against the keys that any of them may see. A key that
// only the tile's other queries may see gets a weight of exactly zero, and stored values are
// finite, so a query's sums stay as they were. The rest of a page may hold any bits: scores there
// are replaced by the mask, and values there are never read.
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
        head_size_(layer.kv.group().head_size),
        group_(layer.kv.group().heads / layer.kv.group().kv_heads),
        window_(layer.kv.group().window_tokens),
        queries_{scratch, RoundUp(head_size_, kColumnMultiple), true},
        sums_{queries_.Row(kMaxTaskRows), queries_.width, true},
        scores_{sums_.Row(kMaxTaskRows), kSpanTokens, true},
        totals_{scores_.Row(kTileRows), kChunkColumns, false},
        peaks_(totals_.Row(kMaxTaskRows)) {}

  void Run() {
    for (int query = 0; query < task_.queries; ++query) Begin(query);
    // The loop over spans is outermost, so that each span is read from memory once for all the
    // task's tiles.
    for (int start = RoundDown(FirstKeyOf(0), kSpanTokens); start < KeysOf(task_.queries - 1);
         start += kSpanTokens) {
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

  // The keys [begin, end) of the span whose first key is at position `start`.
  struct Keys {
    int start;
    int begin;
    int end;

    int first_vector() const { return RoundDown(begin, kLanes); }
  };

  int TokenOf(int query) const { return (task_.first_query + query) / group_; }
  int HeadOf(int query) const {
    return task_.kv_head * group_ + (task_.first_query + query) % group_;
  }
  // A query sees the positions [FirstKeyOf(query), KeysOf(query)).
  int KeysOf(int query) const { return task_.position + TokenOf(query) + 1; }
  int FirstKeyOf(int query) const {
    return window_ == 0 ? 0 : std::max(0, KeysOf(query) - window_);
  }
  int ColumnOf(int query) const { return HeadOf(query) * head_size_; }
  const std::byte* KeysAt(int position) const {
    return layer_.kv.Keys(task_.blocks, position, task_.kv_head);
  }
  const std::byte* ValuesAt(int position) const {
    return layer_.kv.Values(task_.blocks, position, task_.kv_head);
  }
  const uint16_t* ScalesAt(int position) const {
    return layer_.kv.Scales(task_.blocks, position, task_.kv_head);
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
    // The peak starts finite, because a query's first spans may be wholly masked.
    peaks_[query] = std::numeric_limits<float>::lowest();
    if (layer_.sinks == nullptr) return;
    peaks_[query] =
        std::max(peaks_[query], layer_.sinks[HeadOf(query)] * std::numbers::log2e_v<float>);
    totals_.Row(query)[0] = 1;
  }

  void TakeInSpan(int start, int first_query, int rows) {
    const Keys keys = {start, std::max(0, FirstKeyOf(first_query) - start),
                       std::min(kSpanTokens, KeysOf(first_query + rows - 1) - start)};
    if (keys.end <= keys.begin) return;
    if constexpr (kScaled) PrefetchScales(keys);
    Score(keys, first_query, rows);
    if constexpr (kScaled) ApplyScales(keys, rows, 0);
    for (int row = 0; row < rows; ++row) {
      Mask(first_query + row, scores_.Row(row), keys);
      RaisePeak(first_query + row, scores_.Row(row), keys);
    }
    for (int row = 0; row < rows; ++row) UpdateShares(first_query + row, scores_.Row(row), keys);
    if constexpr (kScaled) ApplyScales(keys, rows, kBlockTokens);
    AddValues(keys, first_query, rows);
  }

  HWY_INLINE void PrefetchScales(Keys keys) const {
    constexpr int kPerLine = kCacheLineBytes / sizeof(uint16_t);
    for (int key = RoundDown(keys.begin, kBlockTokens); key < keys.end; key += kBlockTokens) {
      const uint16_t* scales = ScalesAt(keys.start + key);
      for (int i = 0; i < 2 * kBlockTokens; i += kPerLine) __builtin_prefetch(scales + i);
    }
  }

  // Multiplies each key's column of `scores_` by a scale. `offset` is 0 for the keys' scales, and
  // kBlockTokens for the values'.
  void ApplyScales(Keys keys, int rows, int offset) {
    const hn::Rebind<uint16_t, Floats> halves;
    float* const scores = scores_.data;
    for (int key = keys.first_vector(); key < keys.end;) {
      const uint16_t* scales = ScalesAt(keys.start + key) + offset;
      for (const int end = BlockEnd(key, keys); key < end; key += kLanes) {
        const auto bits = hn::ShiftLeft<16>(
            hn::PromoteTo(kWords, hn::LoadU(halves, scales + key % kBlockTokens)));
        float* column = scores + TiledOffset(key);
        for (ptrdiff_t row = 0; row < rows; ++row) {
          Scale(column + row * kChunkColumns, hn::BitCast(kFloats, bits));
        }
      }
    }
  }

  // Returns where those of `keys` end that share a block with `key`.
  static int BlockEnd(int key, Keys keys) {
    return std::min(keys.end, RoundUp(key + 1, kBlockTokens));
  }

  void Score(Keys keys, int first_query, int rows) {
    Product product = {.left = queries_.Row(first_query),
                       .depth_stride = kBlockTokens * Format::kBytes,
                       .panel_stride = kPanelBytes,
                       .depth = head_size_,
                       .sums = scores_.data,
                       .ahead_stride = kPanelBytes,
                       .ahead_panel_stride = head_size_ * kPanelBytes};
    for (int key = RoundDown(keys.begin, kPanelColumns); key < keys.end;) {
      const int end = BlockEnd(key, keys);
      product.right = KeysAt(keys.start + key) + key % kBlockTokens * Format::kBytes;
      product.ahead = end < keys.end ? KeysAt(keys.start + end) : ValuesAt(keys.start + keys.begin);
      product.first_column = key;
      Multiply<Format>(product, rows, DivideUp(end - key, kPanelColumns));
      key = end;
    }
  }

  // Masks the scores of the keys that the query does not see, in every vector that `keys` touches.
  void Mask(int query, float* scores, Keys keys) const {
    const int first = FirstKeyOf(query) - keys.start;
    for (int key = keys.first_vector(); key < std::min(first, keys.end); key += kLanes) {
      float* at = scores + TiledOffset(key);
      const auto hidden = hn::FirstN(kFloats, std::min(kLanes, first - key));
      hn::Store(hn::IfThenElse(hidden, Splat(kMasked), hn::Load(kFloats, at)), kFloats, at);
    }
    const int visible = std::max(0, KeysOf(query) - keys.start);
    for (int key = RoundDown(visible, kLanes); key < keys.end; key += kLanes) {
      float* at = scores + TiledOffset(key);
      const auto kept = hn::FirstN(kFloats, std::max(0, visible - key));
      hn::Store(hn::IfThenElse(kept, hn::Load(kFloats, at), Splat(kMasked)), kFloats, at);
    }
  }

  // Updates the query's peak, which is its highest score so far, and rescales what was summed under
  // the old peak.
  void RaisePeak(int query, const float* scores, Keys keys) {
    const Vector old_peak = Splat(peaks_[query]);
    Vector peak = old_peak;
    for (int key = keys.first_vector(); key < keys.end; key += kLanes) {
      peak = hn::Max(peak, hn::Load(kFloats, scores + TiledOffset(key)));
    }
    peak = hn::MaxOfLanes(kFloats, peak);
    peaks_[query] = hn::GetLane(peak);
    const Vector fade = Exp2(hn::Sub(old_peak, peak));
    Scale(totals_.Row(query), fade);
    float* sums = sums_.Row(query);
    for (int i = 0; i < head_size_; i += kLanes) Scale(sums + TiledOffset(i), fade);
  }

  // Turns scores into weights.
  void UpdateShares(int query, float* scores, Keys keys) {
    const Vector peak = Splat(peaks_[query]);
    Vector total = hn::Load(kFloats, totals_.Row(query));
    for (int key = keys.first_vector(); key < keys.end; key += kLanes) {
      float* at = scores + TiledOffset(key);
      const Vector weight = Exp2(hn::Sub(hn::Load(kFloats, at), peak));
      hn::Store(weight, kFloats, at);
      total = hn::Add(total, weight);
    }
    hn::Store(total, kFloats, totals_.Row(query));
  }

  void AddValues(Keys keys, int first_query, int rows) {
    const int last_key = KeysOf(task_.queries - 1) - 1;
    Product product = {.depth_stride = head_size_ * Format::kBytes,
                       .panel_stride = kPanelBytes,
                       .sums = sums_.Row(first_query),
                       .accumulate = true,
                       .ahead_stride = kPanelBytes,
                       .ahead_panel_stride = kBlockTokens * kPanelBytes};
    for (int key = keys.begin; key < keys.end; key += product.depth) {
      // A product that starts within a chunk of its left operand must end with that chunk.
      const int end = key % kChunkColumns == 0 ? BlockEnd(key, keys)
                                               : std::min(keys.end, RoundUp(key, kChunkColumns));
      product.left = scores_.data + TiledOffset(key);
      product.right = ValuesAt(keys.start + key) + key % kBlockTokens * product.depth_stride;
      product.ahead = end < keys.end ? ValuesAt(keys.start + end)
                                     : KeysAt(std::min(keys.start + end, last_key));
      product.depth = end - key;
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
  const int window_;
  const Rows queries_;  // [query][head_size]
  const Rows sums_;     // [query][head_size]: sums of values times weights
  const Rows scores_;   // [query of one tile][key of one span]
  const Rows totals_;   // [query][lane]: sums of weights
  float* const peaks_;  // [query]
};

inline void Attend(const AttentionLayer& layer, const AttentionTask& task, float* scratch) {
  if (layer.kv.group().type == KvType::k8Bit)
    return Attention<Int8Format>(layer, task, scratch).Run();
  Attention<F16Format>(layer, task, scratch).Run();
}

}  // namespace rekindle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
