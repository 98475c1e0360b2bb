// Advances states by one token. A warp takes one band of one head, which it reads once and writes
// once, with all 8 KiB in flight together. It needs no shared memory and no barrier, so memory
// alone sets the pace. All arithmetic is FP32.
#include "engine/cuda/kernels/recurrent/state.cuh"

namespace rekindle::cuda {
namespace {

// Small thread blocks spread even a single sequence over all multiprocessors.
constexpr int kWarps = 2;
constexpr int kThreads = kWarps * kWarpLanes;
constexpr int kResidentBlocks = 8;

// The elements of a key or a query that go with a lane's part of a StateBand.
struct LaneVector {
  __device__ __forceinline__ LaneVector(const Bf16* vector, int size) {
    const uint32_t* from = reinterpret_cast<const uint32_t*>(vector) + Lane() % 4;
#pragma unroll
    for (int i = 0; i < StateBand::kFragments; ++i) pairs[i] = 8 * i < size ? from[4 * i] : 0;
  }

  // Returns the vector's product with the state, for the lane's two values. With `kUnit`, it also
  // sets `factor` to what makes the vector a unit one.
  template <bool kUnit>
  __device__ __forceinline__ float2 Times(const StateBand& state, float& factor) const {
    float2 sums = {};
    float squares = 0;
#pragma unroll
    for (int i = 0; i < StateBand::kFragments; ++i) {
      const float low = LowOf(pairs[i]);
      const float high = HighOf(pairs[i]);
      sums.x += low * state.at[i][0] + high * state.at[i][1];
      sums.y += low * state.at[i][2] + high * state.at[i][3];
      squares += low * low + high * high;
    }
    if constexpr (kUnit) factor = UnitFactor(ReduceLanes(squares, Sum(), 4));
    return {ReduceLanes(sums.x, Sum(), 4), ReduceLanes(sums.y, Sum(), 4)};
  }

  uint32_t pairs[StateBand::kFragments];
};

// blockIdx.y is the slice.
template <Rule kRule>
__global__ void __launch_bounds__(kThreads, kResidentBlocks) DecodeRule(RuleArgs args) {
  constexpr bool kIsDelta = kRule == Rule::kDelta;
  AwaitPriorKernel();
  const StateSlice slice = args.work.decodes[blockIdx.y];
  const int bands = args.value_size / StateBand::kValues;
  const int index = static_cast<int>(blockIdx.x) * kWarps + Warp();
  const int head = index / bands;
  const int band = index % bands;
  if (slice.tokens == 0 || head >= args.heads) return;

  const float4* from = StateBand::Find(args, slice.from, head, band);
  float4* to = StateBand::Find(args, slice.to, head, band);
  const int64_t row = int64_t{slice.first_token} * args.stride;
  const LaneVector key(args.keys + row + KeyColumn(args, head), args.key_size);
  const LaneVector query(args.queries + row + KeyColumn(args, head), args.key_size);
  const int column = StateBand::FirstValue(args, head, band);
  const uint32_t values = *reinterpret_cast<const uint32_t*>(args.values + row + column);
  StateBand state;
  state.Load(from, args.key_size);
  const TokenGates gates = GatesOf<kRule>(args, slice.first_token, head);
  const float decay = Exp2(gates.log2_decay);

  float2 update = {LowOf(values), HighOf(values)};
  float factor = 1;
  if constexpr (kIsDelta) {
    const float2 recalled = key.Times<true>(state, factor);
    update = {update.x - recalled.x * factor * decay, update.y - recalled.y * factor * decay};
  }
  update = {update.x * gates.strength * factor, update.y * gates.strength * factor};
#pragma unroll
  for (int i = 0; i < StateBand::kFragments; ++i) {
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const float element = j % 2 == 0 ? LowOf(key.pairs[i]) : HighOf(key.pairs[i]);
      state.at[i][j] = state.at[i][j] * decay + element * (j < 2 ? update.x : update.y);
    }
  }
  state.Store(to, args.key_size);

  float2 out = query.Times<kIsDelta>(state, factor);
  if constexpr (kIsDelta) {
    factor *= rsqrtf(static_cast<float>(args.key_size));
    out = {out.x * factor, out.y * factor};
  } else {
    out = {out.x + LowOf(values) * args.skip[head], out.y + HighOf(values) * args.skip[head]};
  }
  StoreIf(Lane() % 4 == 0,
          args.out + int64_t{slice.first_token} * args.heads * args.value_size + column,
          PackBf16(out.x, out.y));
}

}  // namespace

cudaError_t LaunchDecodeRule(const RuleArgs& args, cudaStream_t stream) {
  const dim3 grid(CeilDiv(args.heads * args.value_size / StateBand::kValues, kWarps),
                  args.work.decode_count);
  return Launch(
      args.rule == Rule::kDelta ? DecodeRule<Rule::kDelta> : DecodeRule<Rule::kStateSpace>, grid,
      kThreads, 0, stream, args);
}

}  // namespace rekindle::cuda
