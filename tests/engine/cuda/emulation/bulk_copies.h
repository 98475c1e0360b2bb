// Emulates Hopper's mbarrier and bulk copies for the running thread. A `rank` is a thread block's
// index in the running thread's cluster.
#pragma once

#include <cstdint>

namespace rekindle::emulation {

void InitBarrier(uint32_t barrier, int arrivals);
void Arrive(uint32_t barrier, int rank);
void ArriveExpecting(uint32_t barrier, int bytes);
void WaitForPhase(uint32_t barrier, uint32_t parity);

struct PanelMap {
  const uint16_t* matrix = nullptr;
  int rows = 0;
  int columns = 0;
  int panel_rows = 0;
};

struct PanelLoad {
  uint32_t to = 0;
  const PanelMap* map = nullptr;
  int row = 0;
  int column = 0;
};

// The load fills its destination with NaN at once. The data arrives only when a thread waits at the
// barrier, so a kernel that reads too early gets wrong results.
void StartPanelLoad(const PanelLoad& load, uint32_t barrier, int rank);
// Emulates cp.async.bulk in the same way.
void LoadBytes(uint32_t to, const void* from, int size_bytes, uint32_t barrier);

}  // namespace rekindle::emulation
