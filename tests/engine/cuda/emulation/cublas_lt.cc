// Emulates cuBLASLt's D = op(A) * B + bias + beta * D, column-major, on BF16 with FP32 sums. It
// refuses operands that the tensor-core algorithms cannot take, where the real library would fall
// back to a slow algorithm.
#include <cublasLt.h>

#include <cstring>
#include <numeric>
#include <set>
#include <tuple>

#include "engine/bf16.h"
#include "tests/engine/cuda/emulation/driver.h"

namespace rekindle::emulation {
namespace {

// The workspace needs this alignment, and the heuristic assumes it of operands by default.
constexpr size_t kAlignment = 256;

struct Layout {
  size_t Bytes() const { return columns * stride * (type == CUDA_R_32F ? 4 : 2); }
  auto operator<=>(const Layout&) const = default;

  cudaDataType type;
  uint64_t rows;
  uint64_t columns;
  uint64_t stride;
};

struct Description {
  int32_t transpose_a = CUBLAS_OP_N;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const uint16_t* bias = nullptr;
};

struct Preference {
  uint64_t workspace_bytes = 0;
  uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
};

// Records the product that the heuristic was asked about. The algorithm is valid only for that one.
struct Algorithm {
  uint64_t rows;
  uint64_t columns;
  uint64_t depth;
  uint64_t epilogue;
  uint64_t workspace_bytes;
};

template <typename T, typename Handle>
T& As(Handle handle) {
  return *reinterpret_cast<T*>(handle);
}

template <typename T, typename Handle>
cublasStatus_t Create(Handle* handle, T value) {
  *handle = reinterpret_cast<Handle>(new T(value));
  return CUBLAS_STATUS_SUCCESS;
}

template <typename T, typename Handle>
cublasStatus_t Destroy(Handle handle) {
  delete &As<T>(handle);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t Refuse(std::string_view why) {
  Driver::Refuse(cudaErrorInvalidValue, why);
  return CUBLAS_STATUS_INVALID_VALUE;
}

template <typename T>
cublasStatus_t Assign(T& attribute, const void* value, size_t size) {
  if (size != sizeof(attribute)) return Refuse("an attribute has the wrong size");
  std::memcpy(&attribute, value, size);
  return CUBLAS_STATUS_SUCCESS;
}

bool IsSupported(const Description& description, const Layout& a, const Layout& b, const Layout& c,
                 const Layout& d) {
  const auto is_aligned = [](const Layout& layout) {
    return layout.rows % 8 == 0 && layout.stride % 8 == 0 && layout.stride >= layout.rows;
  };
  // By default a bias has D's type. Only a BF16 bias is emulated, so D must then be BF16.
  const bool has_bias = description.epilogue == CUBLASLT_EPILOGUE_BIAS;
  return description.transpose_a == CUBLAS_OP_T && a.type == CUDA_R_16BF && b.type == a.type &&
         c == d && (d.type == a.type || (d.type == CUDA_R_32F && !has_bias)) &&
         (has_bias ? description.bias != nullptr
                   : description.epilogue == CUBLASLT_EPILOGUE_DEFAULT) &&
         a.rows == b.rows && a.columns == d.rows && b.columns == d.columns && d.columns > 0 &&
         is_aligned(a) && is_aligned(b) && is_aligned(d);
}

std::vector<float> Widen(const void* data, size_t first, size_t count) {
  std::vector<float> values(count);
  const uint16_t* bits = static_cast<const uint16_t*>(data) + first;
  for (size_t i = 0; i < count; ++i) values[i] = FloatFromBf16(bits[i]);
  return values;
}

float Dot(const std::vector<float>& a, const float* b) {
  float sums[8] = {};
  for (size_t k = 0; k < a.size(); k += 8) {
    for (size_t i = 0; i < 8; ++i) sums[i] += a[k + i] * b[k + i];
  }
  return std::reduce(sums, sums + 8);
}

struct Multiplication {
  std::string operator()() const {
    const std::vector<float> right = Widen(b, 0, b_layout.columns * b_layout.stride);
    for (size_t row = first_row; row < d_layout.rows; ++row) {
      const std::vector<float> left = Widen(a, row * a_layout.stride, a_layout.rows);
      for (size_t column = 0; column < d_layout.columns; ++column) {
        const float value = alpha * Dot(left, &right[column * b_layout.stride]) +
                            (bias != nullptr ? FloatFromBf16(bias[row]) : 0);
        const size_t at = column * d_layout.stride + row;
        if (d_layout.type == CUDA_R_32F) {
          float& result = static_cast<float*>(d)[at];
          result = adds ? result + value : value;
        } else {
          static_cast<uint16_t*>(d)[at] = Bf16FromFloat(value);
        }
      }
    }
    return "";
  }

  const void* a;
  Layout a_layout;
  const void* b;
  Layout b_layout;
  void* d;
  Layout d_layout;
  const uint16_t* bias;
  size_t first_row;
  bool adds;
  float alpha;
};

struct Library {
  int gpu;
  std::set<std::tuple<Layout, Layout, Layout>> warm;
};

}  // namespace
}  // namespace rekindle::emulation

using namespace rekindle::emulation;

const char* cublasLtGetStatusName(cublasStatus_t /*status*/) { return "emulated error"; }

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  const Driver::Lock lock(Driver::Get().mutex);
  if (Driver::Get().EnterOutsideCapture() != cudaSuccess) return CUBLAS_STATUS_NOT_INITIALIZED;
  return Create(handle, Library{Driver::current_gpu, {}});
}
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return Destroy<Library>(handle); }

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t stride) {
  return Create(layout, Layout{type, rows, columns, static_cast<uint64_t>(stride)});
}
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return Destroy<Layout>(layout);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* description,
                                        cublasComputeType_t compute, cudaDataType_t scale) {
  if (compute != CUBLAS_COMPUTE_32F || scale != CUDA_R_32F) return Refuse("BF16 is summed in FP32");
  return Create(description, Description{});
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t description) {
  return Destroy<Description>(description);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t size) {
  auto& description = As<Description>(handle);
  switch (attribute) {
    case CUBLASLT_MATMUL_DESC_TRANSA:
      return Assign(description.transpose_a, value, size);
    case CUBLASLT_MATMUL_DESC_EPILOGUE:
      return Assign(description.epilogue, value, size);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER:
      return Assign(description.bias, value, size);
    default:
      return Refuse("an attribute that is not emulated");
  }
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return Create(preference, Preference{});
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return Destroy<Preference>(preference);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, size_t size) {
  auto& preference = As<Preference>(handle);
  switch (attribute) {
    case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES:
      return Assign(preference.workspace_bytes, value, size);
    case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK:
      return Assign(preference.reductions, value, size);
    default:
      return Refuse("a preference that is not emulated");
  }
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[],
                                              int* count) {
  const auto& description = As<Description>(operation);
  if (wanted < 1 ||
      !IsSupported(description, As<Layout>(a), As<Layout>(b), As<Layout>(c), As<Layout>(d))) {
    return Refuse("no tensor-core algorithm takes this product");
  }
  const Algorithm algorithm = {As<Layout>(d).rows, As<Layout>(d).columns, As<Layout>(a).rows,
                               description.epilogue, As<Preference>(preference).workspace_bytes};
  results[0] = {};
  results[0].workspaceSize = algorithm.workspace_bytes;
  std::memcpy(&results[0].algo, &algorithm, sizeof(algorithm));
  *count = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_handle,
                              const void* b, cublasLtMatrixLayout_t b_handle, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_handle, void* d,
                              cublasLtMatrixLayout_t d_handle, const cublasLtMatmulAlgo_t* chosen,
                              void* workspace, size_t workspace_bytes, cudaStream_t stream) {
  Driver& driver = Driver::Get();
  const Driver::Lock lock(driver.mutex);
  const auto& description = As<Description>(operation);
  const bool has_bias = description.epilogue == CUBLASLT_EPILOGUE_BIAS;
  const Multiplication product = {a,
                                  As<Layout>(a_handle),
                                  b,
                                  As<Layout>(b_handle),
                                  d,
                                  As<Layout>(d_handle),
                                  has_bias ? description.bias : nullptr,
                                  driver.IsBroken("cublasLtMatmul") ? 1U : 0U,
                                  *static_cast<const float*>(beta) == 1,
                                  *static_cast<const float*>(alpha)};
  const Layout& out = product.d_layout;
  Algorithm algorithm;
  std::memcpy(&algorithm, chosen, sizeof(algorithm));
  if (!IsSupported(description, product.a_layout, product.b_layout, As<Layout>(c_handle), out) ||
      algorithm.rows != out.rows || algorithm.columns != out.columns ||
      algorithm.depth != product.a_layout.rows || algorithm.epilogue != description.epilogue ||
      algorithm.workspace_bytes > workspace_bytes ||
      (product.adds ? out.type != CUDA_R_32F : *static_cast<const float*>(beta) != 0) || c != d ||
      d == a || d == b) {
    return Refuse("the algorithm does not take this product");
  }
  const auto holds = [&](const void* memory, size_t size_bytes) {
    return reinterpret_cast<uintptr_t>(memory) % kAlignment == 0 &&
           driver.IsOnCurrentGpu(memory, size_bytes);
  };
  auto& library = As<Library>(handle);
  if (library.gpu != Driver::current_gpu || !holds(a, product.a_layout.Bytes()) ||
      !holds(b, product.b_layout.Bytes()) || !holds(d, out.Bytes()) ||
      !holds(workspace, workspace_bytes) || (has_bias && !holds(product.bias, 2 * out.rows))) {
    return Refuse("an operand is misaligned, too small or not on the current GPU");
  }
  const bool is_new = library.warm.emplace(product.a_layout, product.b_layout, out).second;
  if (is_new && Driver::capturing != nullptr) return Refuse("a shape's first product is captured");
  if (is_new) ++driver.counts.first_gemms;
  if (Driver::capturing == nullptr) ++driver.counts.launches;
  return driver.Submit(stream, {.run = product}) == cudaSuccess ? CUBLAS_STATUS_SUCCESS
                                                                : CUBLAS_STATUS_EXECUTION_FAILED;
}
