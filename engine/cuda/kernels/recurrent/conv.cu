// The causal convolution, which is bound by memory. A thread takes eight channels of a run of
// tokens. The warps of a thread block take the same channels of different runs, so they share the
// weights.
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

// Each lane's weights lie this many floats after the last lane's in shared memory. Without the
// padding, as in global memory, all lanes would read the same banks.
__host__ __device__ constexpr int LaneFloats(int taps) { return 8 * taps + 4; }

// Starts loading the weights of the thread block's channels. All threads must call it.
__device__ __forceinline__ void LoadWeights(const ConvArgs& args, int taps) {
  const int first = static_cast<int>(blockIdx.x) * kWarpLanes * 8 * taps;
  const int count = min(kWarpLanes * 8 * taps, args.channels * taps - first);
#pragma unroll 1
  for (int i = 4 * Thread(); i < count; i += 4 * kThreads) {
    const int to = i / (8 * taps) * LaneFloats(taps) + i % (8 * taps);
    CopyAsync(SharedAddress() + to * sizeof(float), args.weights + first + i, true);
  }
  CommitCopies();
}

// The weights of a lane's eight channels.
template <int kTaps>
struct Filter {
  __device__ __forceinline__ Filter(const Octet& bias, int count) : bias(bias) {
    const float* own = reinterpret_cast<const float*>(SharedMemory()) + Lane() * LaneFloats(count);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float* from = own + i * count;
      if constexpr (kTaps == kUsualTaps) {
        const float4 loaded = *reinterpret_cast<const float4*>(from);
        taps[0].at[i] = loaded.x;
        taps[1].at[i] = loaded.y;
        taps[2].at[i] = loaded.z;
        taps[3].at[i] = loaded.w;
      } else {
#pragma unroll
        for (int j = 0; j < kTaps; ++j) {
          const int tap = j - (kTaps - count);
          taps[j].at[i] = tap >= 0 ? from[tap] : 0;
        }
      }
    }
  }

  __device__ __forceinline__ uint4 Apply(const uint4* inputs) const {
    Octet sums = bias;
#pragma unroll
    for (int j = 0; j < kTaps; ++j) {
      const Octet input = UnpackOctet(inputs[j]);
#pragma unroll
      for (int i = 0; i < 8; ++i) sums.at[i] += taps[j].at[i] * input.at[i];
    }
#pragma unroll
    for (float& sum : sums.at) sum = Silu(sum);
    return PackOctet(sums);
  }

  Octet bias;
  Octet taps[kTaps];
};

// blockIdx.y is a chunk, or kWarps slices if `kRun` is 1.
template <int kTaps, int kRun>
__global__ void __launch_bounds__(kThreads) Conv(const __grid_constant__ ConvArgs args) {
  const int channel = 8 * (static_cast<int>(blockIdx.x) * kWarpLanes + Lane());
  const int taps = kTaps == kUsualTaps ? kTaps : args.taps;
  LoadWeights(args, taps);
  Octet bias = {};
  if (args.bias != nullptr && channel < args.channels) bias = LoadOctet(args.bias + channel);
  AwaitPriorKernel();
  // A thread without work gets a slice of no tokens, and stays until the barrier.
  const int run = static_cast<int>(blockIdx.y) * kWarps + Warp();
  StateSlice slice;
  if (channel < args.channels && (kRun > 1 || run < args.work.decode_count)) {
    slice = kRun == 1 ? args.work.decodes[run] : args.work.chunks[blockIdx.y];
  }
  const int first = kRun == 1 ? 0 : run * kRun - slice.first_chunk * kChunkTokens;
  const int tokens = slice.tokens;

  const int kept = taps - 1;
  const int piece = channel / args.piece_channels;
  const bool has_state = first == 0 && tokens > 0;
  const Bf16* from = PieceOf<Bf16>(args.state, has_state ? slice.from : -1, piece);
  Bf16* to = PieceOf<Bf16>(args.state, has_state ? slice.to : -1, piece);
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
  if (has_state) {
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
  WaitForCopies<0>();
  __syncthreads();
  if (first >= tokens) return;

  const Filter<kTaps> filter(bias, taps);
  Bf16* out = args.out + int64_t{slice.first_token + first} * args.channels + channel;
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    if (first + i >= tokens) return;
    // nvcc 13.0 splits most plain stores here into four.
    StoreIf(true, out + int64_t{i} * args.channels, filter.Apply(inputs + i));
  }
}

int WeightBytes(const ConvArgs& args) { return kWarpLanes * LaneFloats(args.taps) * sizeof(float); }

template <int kRun>
auto ConvFor(const ConvArgs& args) {
  return args.taps == kUsualTaps ? Conv<kUsualTaps, kRun> : Conv<kMostTaps, kRun>;
}

}  // namespace

cudaError_t LaunchDecodeConv(const ConvArgs& args, cudaStream_t stream) {
  const auto decode_conv = ConvFor<1>(args);
  const dim3 grid(CeilDiv(args.channels, 8 * kWarpLanes), CeilDiv(args.work.decode_count, kWarps));
  return Launch(decode_conv, grid, kThreads, WeightBytes(args), stream, args);
}

cudaError_t LaunchPrefillConv(const ConvArgs& args, cudaStream_t stream) {
  const auto prefill_conv = ConvFor<kPrefillRun>(args);
  const dim3 grid(CeilDiv(args.channels, 8 * kWarpLanes), args.work.chunk_count);
  return Launch(prefill_conv, grid, kThreads, WeightBytes(args), stream, args);
}

}  // namespace rekindle::cuda
