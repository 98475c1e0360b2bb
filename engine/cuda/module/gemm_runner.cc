// cuBLASLt is column-major, so a row-major buffer is its own transpose there, and the product is
// computed as out^T = matrix * in^T:
//
//   A  the matrix, columns x rows, transposed by the operation
//   B  in, columns x tokens
//   D  out, rows x tokens; the bias epilogue adds one value to each of its rows
#include "engine/cuda/module/gemm_runner.h"

#include <cublasLt.h>

#include <algorithm>
#include <bit>
#include <map>
#include <tuple>
#include <utility>

#include "core/base/units.h"
#include "engine/cuda/module/handles.h"

namespace rekindle::cuda {
namespace {

using Library = Owned<cublasLtHandle_t, cublasLtDestroy>;
using Operation = Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy>;
using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;
using Preference = Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy>;

Status CheckCublas(cublasStatus_t status, std::string_view doing) {
  if (status == CUBLAS_STATUS_SUCCESS) return OkStatus();
  return Internal("cuBLASLt failed while {}: {}", doing, cublasLtGetStatusName(status));
}

template <typename T>
Status Set(const Operation& operation, cublasLtMatmulDescAttributes_t attribute, T value) {
  return CheckCublas(
      cublasLtMatmulDescSetAttribute(operation.get(), attribute, &value, sizeof(value)),
      "describing a product");
}

template <typename T>
Status Set(const Preference& preference, cublasLtMatmulPreferenceAttributes_t attribute, T value) {
  return CheckCublas(
      cublasLtMatmulPreferenceSetAttribute(preference.get(), attribute, &value, sizeof(value)),
      "setting a preference");
}

StatusOr<Layout> NewLayout(cudaDataType type, int rows, int columns) {
  cublasLtMatrixLayout_t layout = nullptr;
  RETURN_IF_ERROR(CheckCublas(cublasLtMatrixLayoutCreate(&layout, type, rows, columns, rows),
                              "describing a matrix"));
  return Layout(layout);
}

StatusOr<Operation> NewOperation(const Bf16* bias) {
  cublasLtMatmulDesc_t created = nullptr;
  RETURN_IF_ERROR(CheckCublas(cublasLtMatmulDescCreate(&created, CUBLAS_COMPUTE_32F, CUDA_R_32F),
                              "describing a product"));
  Operation operation(created);
  RETURN_IF_ERROR(Set<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T));
  if (bias != nullptr) {
    RETURN_IF_ERROR(
        Set<uint32_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS));
    // The pointer is set this early because the choice of algorithm depends on its alignment.
    RETURN_IF_ERROR(Set(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias));
  }
  return operation;
}

StatusOr<Preference> NewPreference(uint64_t workspace_bytes) {
  cublasLtMatmulPreference_t created = nullptr;
  RETURN_IF_ERROR(CheckCublas(cublasLtMatmulPreferenceCreate(&created), "setting a preference"));
  Preference preference(created);
  RETURN_IF_ERROR(Set(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes));
  // cuBLASLt's other ways of splitting a sum would round its parts to BF16.
  RETURN_IF_ERROR(Set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                                CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE));
  return preference;
}

// Rounds a token count up to one of so few sizes that all can be warmed up: there are 135 up to
// 2,048 tokens. The sizes are far closer together than a GEMM's tile is high, so the extra rows
// seldom cost time.
int Padded(int tokens, int room) {
  if (tokens < 8) return tokens;
  const auto step = static_cast<int>(std::bit_floor<unsigned>(tokens) / 32);
  return std::min(room, RoundUp(tokens, std::clamp(step, 8, 64)));
}

class CublasLtRunner final : public GemmRunner {
 public:
  CublasLtRunner(Library library, Preference preference, DeviceBuffer workspace,
                 int64_t workspace_bytes)
      : library_(std::move(library)),
        preference_(std::move(preference)),
        workspace_(std::move(workspace)),
        workspace_bytes_(workspace_bytes) {}

  Status Multiply(const Gemm& gemm, cudaStream_t stream) override {
    Gemm& largest = kinds_[KindOf(gemm)];
    if (gemm.room > largest.room) largest = gemm;
    return Start(gemm, stream);
  }

  Status WarmUp(cudaStream_t stream) override {
    for (auto [kind, gemm] : kinds_) {
      for (gemm.tokens = 1; gemm.tokens <= gemm.room;
           gemm.tokens = Padded(gemm.tokens, gemm.room) + 1) {
        RETURN_IF_ERROR(Start(gemm, stream));
      }
    }
    return OkStatus();
  }

 private:
  using Kind = std::tuple<int, int, bool, bool>;
  using Key = std::pair<Kind, int>;

  static Kind KindOf(const Gemm& gemm) {
    return {gemm.matrix->rows, gemm.matrix->columns, gemm.bias != nullptr, gemm.out_is_float};
  }

  Status Start(Gemm gemm, cudaStream_t stream) {
    gemm.tokens = Padded(gemm.tokens, gemm.room);
    const GpuWeights& matrix = *gemm.matrix;
    const Key key = {KindOf(gemm), gemm.tokens};
    auto found = plans_.find(key);
    if (found == plans_.end()) {
      ASSIGN_OR_RETURN(Plan plan, NewPlan(gemm));
      found = plans_.emplace(key, std::move(plan)).first;
    }
    const Plan& plan = found->second;
    if (gemm.bias != nullptr) {
      RETURN_IF_ERROR(Set(plan.operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, gemm.bias));
    }
    const float kept = gemm.adds ? 1 : 0;
    return CheckCublas(cublasLtMatmul(library_.get(), plan.operation.get(), &gemm.scale,
                                      matrix.data(), plan.matrix.get(), gemm.in, plan.in.get(),
                                      &kept, gemm.out, plan.out.get(), gemm.out, plan.out.get(),
                                      &plan.algorithm, workspace_.get(), workspace_bytes_, stream),
                       "starting a matrix product");
  }

  struct Plan {
    Operation operation;
    Layout matrix;
    Layout in;
    Layout out;
    cublasLtMatmulAlgo_t algorithm = {};
  };

  StatusOr<Plan> NewPlan(const Gemm& gemm) const {
    const int rows = RoundUp(gemm.matrix->rows, kWidthMultiple);
    const int columns = gemm.matrix->columns;
    Plan plan;
    ASSIGN_OR_RETURN(plan.operation, NewOperation(gemm.bias));
    ASSIGN_OR_RETURN(plan.matrix, NewLayout(CUDA_R_16BF, columns, rows));
    ASSIGN_OR_RETURN(plan.in, NewLayout(CUDA_R_16BF, columns, gemm.tokens));
    ASSIGN_OR_RETURN(plan.out,
                     NewLayout(gemm.out_is_float ? CUDA_R_32F : CUDA_R_16BF, rows, gemm.tokens));

    const std::string doing = fmt::format("choosing how to multiply {} tokens by a {} x {} matrix",
                                          gemm.tokens, rows, columns);
    cublasLtMatmulHeuristicResult_t best = {};
    int count = 0;
    RETURN_IF_ERROR(CheckCublas(
        cublasLtMatmulAlgoGetHeuristic(library_.get(), plan.operation.get(), plan.matrix.get(),
                                       plan.in.get(), plan.out.get(), plan.out.get(),
                                       preference_.get(), 1, &best, &count),
        doing));
    RETURN_IF_ERROR(CheckCublas(count == 0 ? CUBLAS_STATUS_NOT_SUPPORTED : best.state, doing));
    plan.algorithm = best.algo;
    return plan;
  }

  const Library library_;
  const Preference preference_;
  const DeviceBuffer workspace_;
  const int64_t workspace_bytes_;
  std::map<Kind, Gemm> kinds_;
  std::map<Key, Plan> plans_;
};

}  // namespace

// These are the sizes that cuBLAS recommends for Hopper and later GPUs, and for earlier ones.
int64_t GemmRunner::WorkspaceBytes(const GpuInfo& gpu) {
  return (gpu.compute_capability >= 90 ? 32 : 4) * kMiB;
}

StatusOr<std::unique_ptr<GemmRunner>> GemmRunner::Create(const GpuInfo& gpu) {
  cublasLtHandle_t created = nullptr;
  RETURN_IF_ERROR(CheckCublas(cublasLtCreate(&created), "starting"));
  Library library(created);
  const int64_t size_bytes = WorkspaceBytes(gpu);
  ASSIGN_OR_RETURN(Preference preference, NewPreference(size_bytes));
  ASSIGN_OR_RETURN(DeviceBuffer workspace, AllocateDevice(size_bytes, "cuBLASLt"));
  return std::make_unique<CublasLtRunner>(std::move(library), std::move(preference),
                                          std::move(workspace), size_bytes);
}

}  // namespace rekindle::cuda
