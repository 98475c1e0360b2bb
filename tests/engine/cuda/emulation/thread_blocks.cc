#include "tests/engine/cuda/emulation/thread_blocks.h"

#include <algorithm>
#include <boost/context/fiber.hpp>
#include <cstring>
#include <memory>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

namespace rekindle::emulation {

uint3 thread_index;
uint3 block_index;
dim3 block_size;

namespace {

using boost::context::fiber;

constexpr size_t kCopyBytes = 16;
constexpr int kPoison = 0xff;

enum class State { kReady, kAtWarpInstruction, kAtCondition, kAtBarrier, kAtClusterBarrier, kDone };

// A stack allocator that lends a fiber memory which outlives the fiber.
struct BorrowedStack {
  // The size is not a power of two, so that the stacks spread over the CPU's cache sets.
  static constexpr size_t kBytes = 33 * 1024;

  boost::context::stack_context allocate() const {
    boost::context::stack_context stack;
    stack.size = kBytes;
    stack.sp = memory + kBytes;
    return stack;
  }
  void deallocate(boost::context::stack_context& /*stack*/) const {}

  char* memory;
};

struct Copy {
  char* to;
  const void* from;
  int group;
};

struct Thread {
  // Holds this thread's fiber while the scheduler runs, and the scheduler's while this thread runs.
  fiber suspended;
  State state = State::kDone;
  WarpInstruction instruction = nullptr;
  void* operands = nullptr;
  std::vector<Copy> copies;
  int committed_groups = 0;
  std::function<bool()> condition;
  // Each instruction is paired with the number of its group.
  std::vector<std::pair<std::function<void()>, int>> deferred;
  int committed_deferred = 0;
  bool has_awaited = false;
};

struct alignas(128) SharedLine {
  char bytes[128];
};

struct Block {
  uint3 index = {};
  std::vector<Thread> threads;
  std::vector<SharedLine> lines;
  std::span<char> shared;
  int spare_registers = 0;  // Those that warps have given up, counted for one lane.
};

Thread* running = nullptr;
std::span<Block> cluster;
int running_rank = 0;
const char* broken_rule = nullptr;
std::minstd_rand schedule;

void Suspend(State state) {
  Thread& thread = *running;
  thread.state = state;
  thread.suspended = std::move(thread.suspended).resume();
}

void Start(Thread& thread, char* stack, const std::function<void()>& kernel) {
  thread.state = State::kReady;
  thread.committed_groups = 0;
  thread.committed_deferred = 0;
  thread.has_awaited = false;
  thread.suspended = fiber(std::allocator_arg, BorrowedStack{stack}, [&](fiber&& scheduler) {
    thread.suspended = std::move(scheduler);
    kernel();
    if (!thread.copies.empty()) Fault("a thread ended with cp.async in flight");
    if (!thread.deferred.empty()) Fault("a thread ended with wgmma in flight");
    thread.state = State::kDone;
    return std::move(thread.suspended);
  });
}

// Runs a warp until it waits or has finished.
void RunWarp(int rank, int warp) {
  running_rank = rank;
  block_index = cluster[rank].index;
  const std::span<Thread> lanes =
      std::span(cluster[rank].threads).subspan(static_cast<size_t>(warp) * kLanes, kLanes);
  while (true) {
    const unsigned order = schedule() % kLanes;
    WarpOperands operands;
    for (unsigned i = 0; i < kLanes; ++i) {
      Thread& thread = *(running = &lanes[i ^ order]);
      thread_index.x = warp * kLanes + (i ^ order);
      thread.instruction = nullptr;
      thread.suspended = std::move(thread.suspended).resume();
      operands[i ^ order] = thread.operands;
    }
    for (const Thread& thread : lanes) {
      if (thread.state != lanes[0].state || thread.instruction != lanes[0].instruction) {
        Fault("only part of a warp came to a barrier or to a warp-wide instruction");
      }
    }
    if (broken_rule != nullptr || lanes[0].state != State::kAtWarpInstruction) return;
    lanes[0].instruction(operands);
  }
}

bool AllAre(const Block& block, State state) {
  return std::ranges::all_of(block.threads,
                             [&](const Thread& each) { return each.state == state; });
}

void Release(Block& block) {
  for (Thread& thread : block.threads) thread.state = State::kReady;
}

// Runs a warp, or returns false if it cannot go on.
bool TryWarp(int rank, int warp) {
  Block& block = cluster[rank];
  const Thread& first = block.threads[static_cast<size_t>(warp) * kLanes];
  if (first.state == State::kAtCondition ? !first.condition() : first.state != State::kReady) {
    return false;
  }
  RunWarp(rank, warp);
  if (AllAre(block, State::kDone)) block.shared = {};
  if (AllAre(block, State::kAtBarrier)) Release(block);
  if (std::ranges::all_of(
          cluster, [](const Block& each) { return AllAre(each, State::kAtClusterBarrier); })) {
    std::ranges::for_each(cluster, Release);
  }
  return true;
}

void RunCluster() {
  const auto warps_each = static_cast<int>(block_size.x / kLanes);
  std::vector<int> warps(cluster.size() * warps_each);
  std::iota(warps.begin(), warps.end(), 0);
  // The warps are shuffled after each turn, so that one may fall far behind the others.
  const auto runs = [&](int warp) { return TryWarp(warp / warps_each, warp % warps_each); };
  do {
    std::ranges::shuffle(warps, schedule);
  } while (broken_rule == nullptr && std::ranges::any_of(warps, runs));
  for (const Block& block : cluster) {
    if (!AllAre(block, State::kDone)) Fault("only part of a thread block came to a barrier");
  }
}

}  // namespace

std::string RunGrid(const Grid& grid, const std::function<void()>& kernel) {
  static const std::unique_ptr<char[]> stacks(new char[1024 * BorrowedStack::kBytes]);
  if (grid.threads % kLanes != 0) return "a thread block is not whole warps";
  if (grid.threads * grid.cluster > 1024) return "so large a cluster is not emulated";
  broken_rule = nullptr;
  block_size = dim3(grid.threads);
  std::vector<Block> blocks(grid.cluster);
  cluster = blocks;
  const auto all_of = [](Block& block) {
    return std::span(reinterpret_cast<char*>(block.lines.data()),
                     std::span(block.lines).size_bytes());
  };
  std::vector<unsigned> turns(size_t{grid.blocks.x} * grid.blocks.y / grid.cluster);
  std::iota(turns.begin(), turns.end(), 0);
  std::ranges::shuffle(turns, schedule);
  for (const unsigned turn : turns) {
    if (turn == 0 && grid.skips_first_block) continue;
    unsigned number = turn * grid.cluster;
    char* stack = stacks.get();
    for (Block& block : blocks) {
      block.index = {number % grid.blocks.x, number / grid.blocks.x, 0};
      ++number;
      // One extra line follows the shared memory, and a kernel that changes it is at fault.
      block.lines.resize(grid.shared_bytes / sizeof(SharedLine) + 2);
      std::memset(block.lines.data(), kPoison, all_of(block).size());
      block.shared = all_of(block).first(grid.shared_bytes);
      block.spare_registers = 0;
      block.threads.resize(grid.threads);
      for (Thread& thread : block.threads) {
        Start(thread, std::exchange(stack, stack + BorrowedStack::kBytes), kernel);
      }
    }
    RunCluster();
    for (Block& block : blocks) {
      for (const char byte : all_of(block).subspan(grid.shared_bytes)) {
        if (byte != static_cast<char>(kPoison)) Fault("a write past the end of shared memory");
      }
    }
    if (broken_rule != nullptr) return broken_rule;
  }
  return "";
}

void Fault(const char* rule) {
  if (broken_rule == nullptr) broken_rule = rule;
}

std::span<char> SharedBytes() { return cluster[running_rank].shared; }
std::span<char> SharedBytesOf(int rank) { return cluster[rank].shared; }
int RankInCluster() { return running_rank; }

void SyncBlock() { Suspend(State::kAtBarrier); }
void SyncCluster() { Suspend(State::kAtClusterBarrier); }

void WaitUntil(std::function<bool()> condition) {
  running->condition = std::move(condition);
  Suspend(State::kAtCondition);
}

void RunWarpInstruction(WarpInstruction instruction, void* operands) {
  running->instruction = instruction;
  running->operands = operands;
  Suspend(State::kAtWarpInstruction);
}

void StartCopy(char* to, const void* from) {
  std::memset(to, kPoison, kCopyBytes);
  running->copies.push_back({to, from, running->committed_groups});
}

void CommitCopyGroup() { ++running->committed_groups; }

void LandCopyGroups(int leaving) {
  std::erase_if(running->copies, [&](const Copy& copy) {
    if (copy.group >= running->committed_groups - leaving) return false;
    static constexpr char kZeros[kCopyBytes] = {};
    std::memcpy(copy.to, copy.from != nullptr ? copy.from : kZeros, kCopyBytes);
    return true;
  });
}

void Defer(std::function<void()> instruction) {
  running->deferred.emplace_back(std::move(instruction), running->committed_deferred);
}

void CommitDeferred() { ++running->committed_deferred; }

void RunDeferred(int leaving) {
  Thread& thread = *running;
  auto next = thread.deferred.begin();
  for (; next != thread.deferred.end() && next->second < thread.committed_deferred - leaving;
       ++next) {
    next->first();
  }
  thread.deferred.erase(thread.deferred.begin(), next);
}

void SetRegisters(int count, bool takes) {
  const int more = count - static_cast<int>(65536 / block_size.x / 8 * 8);
  if (count < 24 || count > 256 || count % 8 != 0 || (takes ? more < 0 : more > 0)) {
    return Fault("setmaxnreg asks for a number of registers that it may not");
  }
  int& spare = cluster[running_rank].spare_registers;
  WaitUntil([&spare, more] { return spare >= more; });
  if (thread_index.x % kLanes == 0) spare -= more;
}

void NoteAwait() { running->has_awaited = true; }

void RequireAwait() {
  if (!running->has_awaited) Fault("a thread did not wait for the kernel before its own");
}

}  // namespace rekindle::emulation
