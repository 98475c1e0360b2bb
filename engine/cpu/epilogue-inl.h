// Turns a product's sums into its outputs.
#if defined(REKINDLE_CPU_EPILOGUE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REKINDLE_CPU_EPILOGUE_INL_H
#undef REKINDLE_CPU_EPILOGUE_INL_H
#else
#define REKINDLE_CPU_EPILOGUE_INL_H
#endif

#include <hwy/highway.h>

#include <cstddef>
#include <numbers>

#include "engine/cpu/epilogue.h"
#include "engine/cpu/layout.h"
#include "engine/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rekindle::cpu::HWY_NAMESPACE {

// The approximation by tanh, in which (1 + tanh(y)) / 2 is sigmoid(2 * y).
HWY_INLINE Vector Gelu(Vector x) {
  constexpr float kLinear = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
  const Vector slope = hn::MulAdd(hn::Mul(x, x), Splat(0.044715F * kLinear), Splat(kLinear));
  return TimesSigmoid(x, hn::Mul(x, slope));
}

HWY_INLINE Vector Tanh(Vector x) {
  const Vector one = Splat(1);
  const Vector decay = Exp2(hn::Mul(hn::Abs(x), Splat(-2 * std::numbers::log2e_v<float>)));
  const Vector far = hn::CopySign(hn::Div(hn::Sub(one, decay), hn::Add(one, decay)), x);
  // That difference loses its precision near zero, where three terms of the series are enough.
  const Vector square = hn::Mul(x, x);
  const Vector series =
      hn::MulAdd(square, hn::MulAdd(square, Splat(2.0F / 15), Splat(-1.0F / 3)), one);
  return hn::IfThenElse(hn::Lt(square, Splat(0x1p-8F)), hn::Mul(x, series), far);
}

// Applies an Epilogue to one strip of kColumnMultiple columns of a product, and writes the outputs.
class StripWriter {
 public:
  // `matrix` is a FloatMatrix or a QuantizedMatrix, and the strip begins at its column `column`.
  template <typename Matrix>
  StripWriter(const Epilogue& epilogue, const Matrix& matrix, int expert, int column,
              const Rows& out)
      : epilogue_(epilogue),
        gated_(matrix.gated),
        first_(out.Offset(gated_ ? column / 2 : column)),
        second_(first_ + out.Offset(kChunkColumns)) {
    if (epilogue.bias == nullptr) return;
    left_bias_ = epilogue.bias + ptrdiff_t{expert} * matrix.columns + column / (gated_ ? 2 : 1);
    right_bias_ = left_bias_ + (gated_ ? epilogue.gates : kChunkColumns);
  }

  // `left` and `right` are one row's sums for the strip's two chunks, which in a gated matrix are
  // gates and what they gate. `row` is the start of that row of the output.
  HWY_INLINE void Write(const float* left, const float* right, float* row) const {
    for (int i = 0; i < kChunkColumns; i += kLanes) {
      const Vector first = Affine(left, left_bias_, i);
      const Vector second = Affine(right, right_bias_, i);
      if (gated_) {
        hn::StoreU(Combine(first, second), kFloats, row + first_ + i);
      } else {
        hn::StoreU(Activate(first), kFloats, row + first_ + i);
        hn::StoreU(Activate(second), kFloats, row + second_ + i);
      }
    }
  }

 private:
  using Kind = Activation::Kind;

  HWY_INLINE Vector Affine(const float* sums, const float* bias, int i) const {
    const Vector scaled = hn::Mul(hn::Load(kFloats, sums + i), Splat(epilogue_.scale));
    return bias == nullptr ? scaled : hn::Add(scaled, hn::LoadU(kFloats, bias + i));
  }

  HWY_INLINE Vector Combine(Vector gate, Vector up) const {
    const Activation& activation = epilogue_.activation;
    if (activation.kind == Kind::kSilu) return hn::Mul(Silu(gate), up);
    if (activation.kind == Kind::kGelu) return hn::Mul(Gelu(gate), up);
    const Vector limit = Splat(activation.limit);
    gate = hn::Min(limit, gate);
    up = hn::Max(hn::Neg(limit), hn::Min(limit, up));
    return hn::Mul(TimesSigmoid(gate, hn::Mul(gate, Splat(activation.alpha))),
                   hn::Add(up, Splat(1)));
  }

  HWY_INLINE Vector Activate(Vector x) const {
    if (epilogue_.activation.kind == Kind::kSquaredRelu) {
      return hn::IfThenZeroElse(hn::Lt(x, hn::Zero(kFloats)), hn::Mul(x, x));
    }
    if (epilogue_.soft_cap == 0) return x;
    const Vector cap = Splat(epilogue_.soft_cap);
    return hn::Mul(Tanh(hn::Div(x, cap)), cap);
  }

  const Epilogue epilogue_;
  const bool gated_;
  const size_t first_;  // This and the next are offsets within a row of the output.
  const size_t second_;
  const float* left_bias_ = nullptr;
  const float* right_bias_ = nullptr;
};

}  // namespace rekindle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
