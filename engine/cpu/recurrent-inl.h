// The convolution, the gated delta rule and the state space. Each takes one token after another,
// and does the same arithmetic for a token whichever others are in its task.
#if defined(REKINDLE_CPU_RECURRENT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REKINDLE_CPU_RECURRENT_INL_H
#undef REKINDLE_CPU_RECURRENT_INL_H
#else
#define REKINDLE_CPU_RECURRENT_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "engine/cpu/simd_kernels.h"
#include "engine/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rekindle::cpu::HWY_NAMESPACE {

inline void Convolve(const ConvLayer& layer, const StateTask& task) {
  const int taps = layer.shape.conv_taps;
  const int columns = task.columns;
  const ptrdiff_t channels = layer.shape.conv_channels();
  const ptrdiff_t state_stride = layer.shape.piece_channels();
  const float* weights = layer.taps + task.first_column;
  const float* bias = layer.bias == nullptr ? nullptr : layer.bias + task.first_column;
  // The inputs before the task's first token, which have negative numbers, are in the state.
  const auto input = [&](int token) -> const float* {
    if (token < 0) return task.state + (token + taps - 1) * state_stride;
    return layer.in.Row(task.first_row + token) + task.first_column;
  };
  for (int token = 0; token < task.rows; ++token) {
    const float* inputs[kMaxConvTaps];
    for (int tap = 0; tap < taps; ++tap) inputs[tap] = input(token + tap + 1 - taps);
    const float* ahead = input(std::min(token + 2, task.rows - 1));
    float* out = layer.out.Row(task.first_row + token) + task.first_column;
    for (int i = 0; i < columns; i += kLanes) {
      __builtin_prefetch(ahead + i);
      Vector sum = bias == nullptr ? hn::Zero(kFloats) : hn::LoadU(kFloats, bias + i);
      for (int tap = 0; tap < taps; ++tap) {
        sum = hn::MulAdd(hn::LoadU(kFloats, weights + tap * channels + i),
                         hn::Load(kFloats, inputs[tap] + i), sum);
      }
      hn::Store(Silu(sum), kFloats, out + i);
    }
  }
  for (int kept = 0; kept < taps - 1; ++kept) {
    std::copy_n(input(task.rows + kept + 1 - taps), columns, task.state + kept * state_stride);
  }
}

// Both recurrences do this for each token:
//   S = S * decay + key^T * update
//   out = query * S
// The state space's update is a multiple of its value. The delta rule's depends on key * S too,
// which is summed in the previous token's pass over S, so that a token takes only one pass.
//
// Lanes hold different columns of S, which do not depend on each other. So a tile of columns is
// taken through a whole run of tokens while it is in the L1 cache.
template <bool kDeltaRule>
class Recurrence {
 public:
  Recurrence(const RecurrentLayer& layer, int head, const StateTask& task, float* scratch)
      : layer_(layer),
        task_(task),
        head_(head),
        key_size_(layer.shape.key_size),
        key_column_(head / (layer.shape.heads / layer.shape.key_heads) * key_size_),
        value_column_(head * layer.shape.value_size + task.first_column),
        rate_(std::exp(layer.log_rates[head])),
        inputs_{scratch, 2 * key_size_ + task.columns} {}

  void Run() {
    for (int first = 0; first < task_.rows; first += kStateRunTokens) {
      const int row = task_.first_row + first;
      const int tokens = std::min(kStateRunTokens, task_.rows - first);
      for (int token = 0; token < tokens; ++token) Gather(row + token, token);
      int column = 0;
      for (; column + 2 * kLanes <= task_.columns; column += 2 * kLanes) {
        RunTile<2>(row, tokens, column);
      }
      if (column < task_.columns) RunTile<1>(row, tokens, column);
    }
  }

 private:
  // A sum over the key's elements is split in this many, or each multiply-add would have to wait
  // for the one before.
  static constexpr int kChains = 2;

  // The numbers of one token that are the same for all columns.
  struct Factors {
    float decay;
    float strength;  // Of the update.
    // For the delta rule, these give the key and the query their lengths.
    float key_scale;
    float query_scale;
  };

  static float Softplus(float x) { return std::max(x, 0.0F) + std::log1p(std::exp(-std::abs(x))); }

  // Copies `count` floats, and returns the sum of their squares by lane.
  static HWY_INLINE Vector Copy(const float* from, int count, float* to) {
    Vector squares = hn::Zero(kFloats);
    for (int i = 0; i < count; i += kLanes) {
      const Vector value = hn::Load(kFloats, from + i);
      hn::Store(value, kFloats, to + i);
      squares = hn::MulAdd(value, value, squares);
    }
    return squares;
  }

  // Rows of the activations often lie a multiple of 4 KiB apart, and would then evict each other
  // from the caches. So a run's inputs are copied together.
  void Gather(int row, int token) {
    float* to = inputs_.Row(token);
    const Vector key_squares = Copy(layer_.keys.Row(row) + key_column_, key_size_, to);
    const Vector query_squares =
        Copy(layer_.queries.Row(row) + key_column_, key_size_, to + key_size_);
    Copy(layer_.values.Row(row) + value_column_, task_.columns, to + 2 * key_size_);
    float step = Softplus(layer_.steps.Row(row)[head_] + layer_.step_bias[head_]);
    Factors& factors = factors_[token];
    if constexpr (kDeltaRule) {
      constexpr float kEpsilon = 1e-6F;
      factors.key_scale = 1 / std::sqrt(SumOf(key_squares) + kEpsilon);
      factors.query_scale =
          1 / std::sqrt((SumOf(query_squares) + kEpsilon) * static_cast<float>(key_size_));
      factors.strength = factors.key_scale / (1 + std::exp(-layer_.strengths.Row(row)[head_]));
    } else {
      step = std::min(std::max(step, layer_.least_step), layer_.greatest_step);
      factors.strength = step;
    }
    factors.decay = std::exp(-rate_ * step);
  }

  // Sums of products with kVectors vectors of columns. They stay in registers, for which every loop
  // over them must be unrolled.
  template <int kVectors>
  struct Sums {
    HWY_INLINE Sums() {
#pragma GCC unroll 4
      for (int i = 0; i < kChains * kVectors; ++i) chains[i] = hn::Zero(kFloats);
    }
    HWY_INLINE void Add(int chain, int v, float factor, Vector state) {
      chains[v * kChains + chain] = AddProduct(chains[v * kChains + chain], Splat(factor), state);
    }
    HWY_INLINE Vector Total(int v) const {
      static_assert(kChains == 2);
      return hn::Add(chains[v * kChains], chains[v * kChains + 1]);
    }

    Vector chains[kChains * kVectors];
  };

  // Returns key * S.
  template <int kVectors>
  HWY_INLINE Sums<kVectors> Recall(const float* key, const float* state, ptrdiff_t apart) const {
    Sums<kVectors> sums;
    for (const float* end = key + key_size_; key != end; key += kChains) {
#pragma GCC unroll 2
      for (int chain = 0; chain < kChains; ++chain, state += kChunkColumns) {
#pragma GCC unroll 2
        for (int v = 0; v < kVectors; ++v) {
          sums.Add(chain, v, key[chain], hn::Load(kFloats, state + v * apart));
        }
      }
    }
    return sums;
  }

  template <int kVectors>
  void RunTile(int first_row, int tokens, int column) const {
    const ptrdiff_t key_size = key_size_;
    const int in_head = task_.first_column + column;
    float* const tile =
        task_.state + in_head / kChunkColumns * kChunkColumns * key_size + in_head % kChunkColumns;
    // This is the distance between the tile's vectors.
    const ptrdiff_t apart = kLanes < kChunkColumns ? kLanes : kChunkColumns * key_size;
    Sums<kVectors> recalled;
    if constexpr (kDeltaRule) recalled = Recall<kVectors>(inputs_.Row(0), tile, apart);
    for (int token = 0; token < tokens; ++token) {
      const Factors& factors = factors_[token];
      const float* key = inputs_.Row(token);
      const float* next_key = inputs_.Row(std::min(token + 1, tokens - 1));
      const float* value = key + 2 * key_size + column;
      const Vector decay = Splat(factors.decay);
      Vector updates[kVectors];
#pragma GCC unroll 2
      for (int v = 0; v < kVectors; ++v) {
        Vector news = hn::Load(kFloats, value + v * kLanes);
        if constexpr (kDeltaRule) {
          news = hn::NegMulAdd(recalled.Total(v), Splat(factors.decay * factors.key_scale), news);
        }
        updates[v] = hn::Mul(news, Splat(factors.strength));
      }

      recalled = {};
      Sums<kVectors> outputs;
      float* state = tile;
      for (ptrdiff_t first = 0; first < key_size; first += kChains) {
#pragma GCC unroll 2
        for (int chain = 0; chain < kChains; ++chain, state += kChunkColumns) {
          const ptrdiff_t i = first + chain;
          Vector row[kVectors];
#pragma GCC unroll 2
          for (int v = 0; v < kVectors; ++v) {
            row[v] = AddProduct(hn::Mul(hn::Load(kFloats, state + v * apart), decay), Splat(key[i]),
                                updates[v]);
            outputs.Add(chain, v, key[key_size + i], row[v]);
            if constexpr (kDeltaRule) recalled.Add(chain, v, next_key[i], row[v]);
          }
#pragma GCC unroll 2
          for (int v = 0; v < kVectors; ++v) hn::Store(row[v], kFloats, state + v * apart);
        }
      }

      float* out = layer_.out.Row(first_row + token) + value_column_ + column;
#pragma GCC unroll 2
      for (int v = 0; v < kVectors; ++v) {
        const Vector result = kDeltaRule ? hn::Mul(outputs.Total(v), Splat(factors.query_scale))
                                         : hn::MulAdd(hn::Load(kFloats, value + v * kLanes),
                                                      Splat(layer_.skip[head_]), outputs.Total(v));
        hn::Store(result, kFloats, out + v * kLanes);
      }
    }
  }

  const RecurrentLayer& layer_;
  const StateTask& task_;
  const int head_;
  const int key_size_;
  const int key_column_;
  const int value_column_;
  const float rate_;
  const Rows inputs_;  // [token of one run][key, query, the task's columns of the value]
  Factors factors_[kStateRunTokens];
};

inline void Recur(const RecurrentLayer& layer, int head, const StateTask& task, float* scratch) {
  if (layer.skip == nullptr) return Recurrence<true>(layer, head, task, scratch).Run();
  Recurrence<false>(layer, head, task, scratch).Run();
}

}  // namespace rekindle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
