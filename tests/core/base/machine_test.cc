#include "core/base/machine.h"

#include <gtest/gtest.h>
#include <sched.h>

#include <thread>

#include "tests/support/environment.h"
#include "tests/support/files.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

class CgroupTest : public testing::Test {
 protected:
  void Write(const char* file, std::string_view text) { WriteFile(root_.path() / file, text); }
  CgroupLimits Read() { return ReadCgroupLimits(root_.path()); }

  TempFolder root_;
};

TEST_F(CgroupTest, WithoutCgroupsThereAreNoLimits) {
  EXPECT_FALSE(Read().cores);
  EXPECT_FALSE(Read().memory_bytes);
}

TEST_F(CgroupTest, TheTightestAncestorWinsInV2) {
  Write("proc/self/cgroup", "0::/pod/container\n");
  Write("proc/self/mountinfo", "35 24 0:30 / /sys/fs/cgroup rw shared:9 - cgroup2 cgroup2 rw\n");
  Write("sys/fs/cgroup/pod/cpu.max", "150000 100000\n");
  Write("sys/fs/cgroup/pod/memory.max", "3000\n");
  Write("sys/fs/cgroup/pod/container/cpu.max", "max 100000\n");
  Write("sys/fs/cgroup/pod/container/memory.max", "max\n");
  Write("sys/fs/cgroup/pod/sibling/memory.max", "1\n");
  EXPECT_EQ(Read().cores, 1.5);
  EXPECT_EQ(Read().memory_bytes, 3000);
  Write("sys/fs/cgroup/pod/container/memory.high", "2000\n");
  EXPECT_EQ(Read().memory_bytes, 2000);
}

TEST_F(CgroupTest, AContainerSeesItsOwnGroupAsTheRoot) {
  Write("proc/self/cgroup", "0::/\n");
  Write("proc/self/mountinfo", "35 24 0:30 / /sys/fs/cgroup ro - cgroup2 cgroup rw\n");
  Write("sys/fs/cgroup/memory.max", "4096\n");
  EXPECT_EQ(Read().memory_bytes, 4096);
}

TEST_F(CgroupTest, ReadsV1MountedAtASubtree) {
  Write("proc/self/cgroup", "5:memory:/docker/a\n4:cpu,cpuacct:/docker/a\n3:cpuset:/other\n");
  Write("proc/self/mountinfo",
        "1 0 0:1 /docker/a /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n"
        "2 0 0:2 /docker/a /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n");
  Write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  Write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  EXPECT_FALSE(Read().cores);
  EXPECT_FALSE(Read().memory_bytes);
  Write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
  Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "8192\n");
  EXPECT_EQ(Read().cores, 0.5);
  EXPECT_EQ(Read().memory_bytes, 8192);
}

TEST(MachineTest, CoresFollowTheAffinityMask) {
  std::jthread([] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
    EXPECT_EQ(UsableCores(), 1);
  }).join();
}

TEST(MachineTest, FindsTheUsersFolders) {
  const ScopedVariable home("HOME", "/home/user");
  const ScopedVariable cache("XDG_CACHE_HOME", "/var/cache");
  EXPECT_EQ(ExpandHome("~/models"), "/home/user/models");
  EXPECT_EQ(ExpandHome("~other/models"), "~other/models");
  EXPECT_EQ(Must(UserCacheFolder()), "/var/cache");
  cache.Set("");
  EXPECT_EQ(Must(UserCacheFolder()), "/home/user/.cache");
  home.Set(nullptr);
  EXPECT_TRUE(FailsWith(UserCacheFolder(), "set HOME"));
}

}  // namespace
}  // namespace rekindle
