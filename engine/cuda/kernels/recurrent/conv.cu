// The causal convolution, which is bound by memory. A thread takes eight channels of a run of
// tokens. The warps of a thread block take the same channels of different runs, so they share the
// weights through the L1 cache.
//
// Only a slice's first run reads the state. It also writes the new state, from the slice's last
// inputs, so an update in place needs no barrier.
#include "engine/cuda/kernels/recurrent/state.cuh"

namespace rekindle::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpLanes;
constexpr int kPrefillRun = kChunkTokens / kWarps;
// Models have this many taps. Any other number is padded with zeros to kMostTaps.
constexpr int kUsualTaps = 4;

// The weights of eight channels.
template <int kTaps>
struct Filter {
  __device__ __forceinline__ Filter(const ConvArgs& args, int channel) {
    if (args.bias != nullptr) bias = LoadOctet(args.bias + channel);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float* from = args.weights + (channel + i) * args.taps;
      if constexpr (kTaps == kUsualTaps) {
        const float4 loaded = *reinterpret_cast<const float4*>(from);
        taps[0].at[i] = loaded.x;
        taps[1].at[i] = loaded.y;
        taps[2].at[i] = loaded.z;
        taps[3].at[i] = loaded.w;
      } else {
#pragma unroll
        for (int j = 0; j < kTaps; ++j) {
          const int tap = j - (kTaps - args.taps);
          taps[j].at[i] = tap >= 0 ? from[tap] : 0;
        }
      }
    }
  }

  __device__ __forceinline__ Octet Apply(const uint4* inputs) const {
    Octet sums = bias;
#pragma unroll
    for (int j = 0; j < kTaps; ++j) {
      const Octet input = UnpackOctet(inputs[j]);
#pragma unroll
      for (int i = 0; i < 8; ++i) sums.at[i] += taps[j].at[i] * input.at[i];
    }
#pragma unroll
    for (float& sum : sums.at) sum = Silu(sum);
    return sums;
  }

  Octet bias = {};
  Octet taps[kTaps];
};

// blockIdx.y is a chunk, or kWarps slices if `kRun` is 1.
template <int kTaps, int kRun>
__global__ void __launch_bounds__(kThreads) Conv(const __grid_constant__ ConvArgs args) {
  const int channel = 8 * (static_cast<int>(blockIdx.x) * kWarpLanes + Lane());
  const Filter<kTaps> filter(args, min(channel, args.channels - 8));
  AwaitPriorKernel();
  const int run = static_cast<int>(blockIdx.y) * kWarps + Warp();
  if (channel >= args.channels || (kRun == 1 && run >= args.work.decode_count)) return;
  const StateSlice slice = kRun == 1 ? args.work.decodes[run] : args.work.chunks[blockIdx.y];
  const int first = kRun == 1 ? 0 : run * kRun - slice.first_chunk * kChunkTokens;
  if (first >= slice.tokens) return;
  const int tokens = kRun == 1 ? 1 : slice.tokens;

  const int kept = (kTaps == kUsualTaps ? kTaps : args.taps) - 1;
  const int piece = channel / args.piece_channels;
  const Bf16* from = PieceOf<Bf16>(args.state, first == 0 ? slice.from : -1, piece);
  Bf16* to = PieceOf<Bf16>(args.state, first == 0 ? slice.to : -1, piece);
  const int in_row = channel % args.piece_channels;
  const int row_size = min(args.piece_channels, args.channels - piece * args.piece_channels);
  // Returns where a piece has the input that comes `age` tokens before the next slice's first.
  const auto in_piece = [&](int age) { return (kept - age) * row_size + in_row; };
  const Bf16* in = args.in + int64_t{slice.first_token} * args.in_stride + channel;
  const auto own_input = [&](int token) {
    if (token >= tokens) return uint4{};
    return *reinterpret_cast<const uint4*>(in + int64_t{token} * args.in_stride);
  };
  // Tokens count from the slice's first, so those in the state are negative.
  const auto input = [&](int token) {
    if (token >= 0) return own_input(token);
    if (from == nullptr || -token > kept) return uint4{};
    return *reinterpret_cast<const uint4*>(from + in_piece(-token));
  };

  uint4 inputs[kTaps - 1 + kRun];
#pragma unroll
  for (int i = 0; i < kRun; ++i) inputs[kTaps - 1 + i] = own_input(first + i);
#pragma unroll
  for (int i = 0; i < kTaps - 1; ++i) inputs[i] = input(first - (kTaps - 1) + i);
  if (first == 0) {
    uint4 latest[kTaps - 1];
#pragma unroll
    for (int age = 1; age < kTaps; ++age) {
      latest[age - 1] = kRun == 1 ? inputs[kTaps - age] : input(tokens - age);
    }
#pragma unroll
    for (int age = 1; age < kTaps; ++age) {
      if (age <= kept) *reinterpret_cast<uint4*>(to + in_piece(age)) = latest[age - 1];
    }
    if (slice.from != slice.to) {
#pragma unroll 1
      for (int at = in_piece(0); 2 * at < args.state.piece_bytes; at += row_size) {
        *reinterpret_cast<uint4*>(to + at) = {};
      }
    }
  }
  Bf16* out = args.out + int64_t{slice.first_token + first} * args.channels + channel;
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    if (first + i < tokens) StoreOctet(out + int64_t{i} * args.channels, filter.Apply(inputs + i));
  }
}

template <int kRun>
auto ConvFor(const ConvArgs& args) {
  return args.taps == kUsualTaps ? Conv<kUsualTaps, kRun> : Conv<kMostTaps, kRun>;
}

}  // namespace

cudaError_t LaunchDecodeConv(const ConvArgs& args, cudaStream_t stream) {
  const auto decode_conv = ConvFor<1>(args);
  const dim3 grid(CeilDiv(args.channels, 8 * kWarpLanes), CeilDiv(args.work.decode_count, kWarps));
  return Launch(decode_conv, grid, kThreads, 0, stream, args);
}

cudaError_t LaunchPrefillConv(const ConvArgs& args, cudaStream_t stream) {
  const auto prefill_conv = ConvFor<kPrefillRun>(args);
  const dim3 grid(CeilDiv(args.channels, 8 * kWarpLanes), args.work.chunk_count);
  return Launch(prefill_conv, grid, kThreads, 0, stream, args);
}

}  // namespace rekindle::cuda
