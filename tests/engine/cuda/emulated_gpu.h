#pragma once

#include <gtest/gtest.h>

#include <memory>

#include "engine/cuda/gpu.h"
#include "tests/engine/cuda/emulation/emulation.h"

namespace rekindle {

// A fixture that makes the loader find the emulated module, on a fresh emulated machine. It fails a
// test that leaves GPU memory or pinned memory allocated.
class EmulatedGpuTest : public testing::Test {
 protected:
  EmulatedGpuTest();
  ~EmulatedGpuTest() override;

  static void UseModule(const char* path);
  static void UseRealModule();

  // Opens a GPU without the self-check.
  static std::unique_ptr<Gpu> Open(int index = 0);
};

}  // namespace rekindle
