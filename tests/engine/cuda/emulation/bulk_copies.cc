#include "tests/engine/cuda/emulation/bulk_copies.h"

#include <cstring>
#include <functional>
#include <map>
#include <utility>
#include <vector>

#include "tests/engine/cuda/emulation/instructions.h"
#include "tests/engine/cuda/emulation/thread_blocks.h"

namespace rekindle::emulation {
namespace {

constexpr int kRowBytes = 128;

struct Barrier {
  void Settle() {
    if (awaited < 0) Fault("a barrier has had too many arrivals");
    if (awaited != 0 || bytes != 0) return;
    awaited = arrivals;
    parity ^= 1;
  }

  int arrivals = 0;
  int awaited = 0;
  int bytes = 0;  // The bytes that are expected and have not yet arrived.
  uint32_t parity = 0;
  std::vector<std::function<int()>> loads;  // Each lands a load, and returns its size.
};

// The barriers, by their address in shared memory. That memory holds zeros for as long as a barrier
// is valid.
std::map<const char*, Barrier> barriers;

char* Resolve(uint32_t address, size_t size, size_t alignment, int rank) {
  const std::span<char> shared = SharedBytesOf(rank);
  if (address % alignment == 0 && address >= kSharedBase &&
      address - kSharedBase + size <= shared.size()) {
    return &shared[address - kSharedBase];
  }
  Fault("a barrier or a panel is misaligned, out of bounds or in a thread block that has ended");
  return nullptr;
}

Barrier* Find(uint32_t barrier, int rank) {
  const char* at = Resolve(barrier, 8, 8, rank);
  if (at != nullptr && *at == 0) return &barriers[at];
  Fault("a barrier is not initialised");
  return nullptr;
}

void Land(const PanelLoad& load, char* panel) {
  const PanelMap& map = *load.map;
  for (int64_t row = 0; row < map.panel_rows; ++row) {
    for (int64_t chunk = 0; chunk < 8; ++chunk) {
      char* to = panel + row * kRowBytes + 16 * (chunk ^ (row % 8));
      const int64_t column = load.column + 8 * chunk;
      if (load.row + row < map.rows && column < map.columns) {
        std::memcpy(to, map.matrix + (load.row + row) * map.columns + column, 16);
      } else {
        std::memset(to, 0, 16);
      }
    }
  }
}

}  // namespace

void InitBarrier(uint32_t barrier, int arrivals) {
  if (char* at = Resolve(barrier, 8, 8, RankInCluster())) {
    std::memset(at, 0, 8);
    barriers[at] = {arrivals, arrivals, 0, 0, {}};
  }
}

void Arrive(uint32_t barrier, int rank) {
  if (Barrier* found = Find(barrier, rank)) {
    --found->awaited;
    found->Settle();
  }
}

void ArriveExpecting(uint32_t barrier, int bytes) {
  if (Barrier* found = Find(barrier, RankInCluster())) found->bytes += bytes;
  Arrive(barrier, RankInCluster());
}

void WaitForPhase(uint32_t barrier, uint32_t parity) {
  Barrier* found = Find(barrier, RankInCluster());
  if (found == nullptr) return;
  WaitUntil([=] {
    if (found->parity != parity) return true;
    for (const auto& land : std::exchange(found->loads, {})) {
      found->bytes -= land();
      found->Settle();
    }
    return found->parity != parity;
  });
}

void StartPanelLoad(const PanelLoad& load, uint32_t barrier, int rank) {
  const size_t size = size_t{kRowBytes} * load.map->panel_rows;
  char* to = Resolve(load.to, size, size_t{8} * kRowBytes, rank);
  Barrier* found = Find(barrier, rank);
  if (to == nullptr || found == nullptr) return;
  std::memset(to, 0xff, size);
  found->loads.emplace_back([=] {
    Land(load, to);
    return static_cast<int>(size);
  });
}

void LoadBytes(uint32_t to, const void* from, int size_bytes, uint32_t barrier) {
  if (reinterpret_cast<uintptr_t>(from) % 16 != 0 || size_bytes % 16 != 0) {
    return Fault("a bulk copy's source or size is not a multiple of 16");
  }
  char* resolved = Resolve(to, size_bytes, 16, RankInCluster());
  Barrier* found = Find(barrier, RankInCluster());
  if (resolved == nullptr || found == nullptr) return;
  std::memset(resolved, 0xff, size_bytes);
  found->loads.emplace_back([=] {
    std::memcpy(resolved, from, size_bytes);
    return size_bytes;
  });
}

}  // namespace rekindle::emulation
