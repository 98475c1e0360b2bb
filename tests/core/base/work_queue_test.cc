#include "core/base/work_queue.h"

#include <gtest/gtest.h>

#include "tests/support/mailbox.h"

namespace rekindle {
namespace {

TEST(WorkQueueTest, BoundsTasksAndBytesUntilTheyFinish) {
  Mailbox<bool> gate;
  Mailbox<bool> began;
  WorkQueue queue({.name = "test", .max_tasks = 2, .max_bytes = 10});
  const auto task = [&] {
    began.Put(true);
    gate.Take();
  };
  ASSERT_TRUE(queue.TryPost("a", 8, task));
  began.Take();
  EXPECT_FALSE(queue.TryPost("a", 3, [] {}));
  ASSERT_TRUE(queue.TryPost("a", 2, task));
  EXPECT_FALSE(queue.TryPost("a", 0, [] {}));
  gate.Put(true);
  began.Take();
  EXPECT_TRUE(queue.TryPost("a", 8, [] {}));
  gate.Put(true);
}

TEST(WorkQueueTest, AFloodShutsOutOnlyItsSenderAndTenantsTakeTurns) {
  Mailbox<bool> gate;
  Mailbox<std::string> ran;
  WorkQueue queue({.name = "test", .max_tasks = 4, .max_bytes = 100});
  const auto post = [&](const std::string& tenant) {
    return queue.TryPost(tenant, 1, [&, tenant] {
      ran.Put(tenant);
      gate.Take();
    });
  };
  ASSERT_TRUE(post("flood"));
  ran.Take();
  EXPECT_EQ((std::vector{post("flood"), post("flood"), post("flood"), post("flood")}),
            (std::vector{true, true, true, false}));
  EXPECT_EQ((std::vector{post("other"), post("other"), post("other")}),
            (std::vector{true, true, false}));
  for (const char* tenant : {"other", "flood", "other", "flood", "flood"}) {
    gate.Put(true);
    EXPECT_EQ(ran.Take(), tenant);
  }
  gate.Put(true);
}

TEST(WorkQueueTest, ASpareThreadServesOnlyATenantThatHasNothingRunning) {
  Mailbox<bool> gate;
  Mailbox<std::string> ran;
  WorkQueue queue({.name = "test", .threads = 2, .spare_threads = 1});
  for (int i = 0; i < 3; ++i) {
    ASSERT_TRUE(queue.TryPost("flood", 0, [&] {
      ran.Put("flood");
      gate.Take();
    }));
  }
  for (int i = 0; i < 2; ++i) EXPECT_EQ(ran.Take(), "flood");
  for (int i = 0; i < 3; ++i) {
    ASSERT_TRUE(queue.TryPost("other", 0, [&] { ran.Put("other"); }));
    EXPECT_EQ(ran.Take(), "other");
  }
  for (int i = 0; i < 3; ++i) gate.Put(true);
  EXPECT_EQ(ran.Take(), "flood");
}

TEST(WorkQueueTest, AnEmptyQueueTakesATaskOfAnySize) {
  WorkQueue queue({.name = "test", .max_bytes = 10});
  EXPECT_TRUE(queue.TryPost("a", 11, [] {}));
}

}  // namespace
}  // namespace rekindle
