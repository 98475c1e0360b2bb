// Runs a kernel with each of its threads as a fiber. One kernel runs at a time in a process.
//
// The schedule is the worst that CUDA allows: warps take turns in random order, and each runs
// alone until it reaches a barrier; between two warp-wide instructions, so does each lane.
#pragma once

#include <vector_types.h>

#include <array>
#include <cstdint>
#include <functional>
#include <span>
#include <string>

namespace rekindle::emulation {

inline constexpr int kLanes = 32;

// Of the running thread.
extern uint3 thread_index;
extern uint3 block_index;
extern dim3 block_size;

struct Grid {
  dim3 blocks;
  int threads = 0;
  int shared_bytes = 0;
  int cluster = 1;  // The thread blocks that run together.
  bool skips_first_block = false;
};

// Returns the first rule that the kernel broke, or nothing.
std::string RunGrid(const Grid& grid, const std::function<void()>& kernel);

// The rest is for the running thread.

// Stops the kernel soon.
void Fault(const char* rule);

// Starts as NaN, in BF16 and in FP32.
std::span<char> SharedBytes();

// Empty once that thread block of the cluster has ended.
std::span<char> SharedBytesOf(int rank);
int RankInCluster();

void SyncBlock();
void SyncCluster();

// The whole warp must call it. If no warp can go on, that is a fault.
void WaitUntil(std::function<bool()> condition);

// Waits until the whole warp has come with the same `instruction`, which then runs once.
using WarpOperands = std::array<void*, kLanes>;
using WarpInstruction = void (*)(const WarpOperands&);
void RunWarpInstruction(WarpInstruction instruction, void* operands);

// A copy of 16 bytes spoils its destination at once, and lands only when its thread waits for it.
// Null `from` gives zeros.
void StartCopy(char* to, const void* from);
void CommitCopyGroup();
void LandCopyGroups(int leaving);

// An asynchronous instruction takes effect only when its thread has committed it, and waits.
void Defer(std::function<void()> instruction);
void CommitDeferred();
void RunDeferred(int leaving);

// The second is a fault unless the thread has called the first, to wait for the last kernel.
void NoteAwait();
void RequireAwait();

}  // namespace rekindle::emulation
