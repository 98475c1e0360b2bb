// Runs a kernel with each of its threads as a fiber. A process runs one kernel at a time.
//
// The schedule is the worst that CUDA allows. Warps take turns in random order, and each runs alone
// until it reaches a barrier. Between two warp-wide instructions, each lane also runs alone.
#pragma once

#include <vector_types.h>

#include <array>
#include <cstdint>
#include <functional>
#include <span>
#include <string>

namespace rekindle::emulation {

inline constexpr int kLanes = 32;

// These are threadIdx, blockIdx and blockDim of the running thread.
extern uint3 thread_index;
extern uint3 block_index;
extern dim3 block_size;

struct Grid {
  dim3 blocks;
  int threads = 0;
  int shared_bytes = 0;
  int cluster = 1;  // The number of thread blocks that run together.
  bool skips_first_block = false;
};

// Runs a kernel, and returns the first rule that it broke, or an empty string.
std::string RunGrid(const Grid& grid, const std::function<void()>& kernel);

// Only a kernel's running thread may call the functions below.

// Records that the kernel broke `rule`. The kernel stops soon after.
void Fault(const char* rule);

// Returns the thread block's shared memory, which starts as NaN in both BF16 and FP32.
std::span<char> SharedBytes();

// Returns the shared memory of a thread block of the cluster, which is empty once that has ended.
std::span<char> SharedBytesOf(int rank);
int RankInCluster();

void SyncBlock();
void SyncCluster();

// The whole warp must call it. It is a fault if all warps wait and none can go on.
void WaitUntil(std::function<bool()> condition);

// Waits until all lanes of the warp have called it with the same `instruction`, and runs that once.
using WarpOperands = std::array<void*, kLanes>;
using WarpInstruction = void (*)(const WarpOperands&);
void RunWarpInstruction(WarpInstruction instruction, void* operands);

// These emulate cp.async. A copy of 16 bytes fills its destination with NaN at once, and arrives
// only when its thread waits for it. A null `from` copies zeros. LandCopyGroups() completes all
// committed groups except the newest `leaving`.
void StartCopy(char* to, const void* from);
void CommitCopyGroup();
void LandCopyGroups(int leaving);

// These emulate wgmma, which takes effect only when its thread has committed it and waits for it.
// RunDeferred() runs all committed groups except the newest `leaving`.
void Defer(std::function<void()> instruction);
void CommitDeferred();
void RunDeferred(int leaving);

// Emulates setmaxnreg, for a kernel that starts with as many registers as its threads can have. A
// warp that `takes` more waits until others have given them up.
void SetRegisters(int count, bool takes);

// A thread calls NoteAwait() when it waits for the previous kernel. RequireAwait() records a fault
// if it has not.
void NoteAwait();
void RequireAwait();

}  // namespace rekindle::emulation
