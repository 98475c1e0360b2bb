#include "core/base/line_writer.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <array>

#include "core/base/background_log.h"
#include "core/base/log.h"
#include "core/base/metrics.h"
#include "core/base/status.h"
#include "tests/support/mailbox.h"

namespace rekindle {
namespace {

// A pipe that has been filled, so that a write blocks until the filler bytes have been read.
struct FullPipe {
  FullPipe() {
    REKINDLE_CHECK(pipe(ends.data()) == 0);
    filling.assign(fcntl(ends[1], F_GETPIPE_SZ), 'x');
    REKINDLE_CHECK(write(ends[1], filling.data(), filling.size()) == std::ssize(filling));
  }
  ~FullPipe() { close(ends[0]); }

  std::string ReadToEnd() const {
    std::string text;
    std::array<char, 4096> buffer{};
    for (ssize_t size = 0; (size = read(ends[0], buffer.data(), buffer.size())) > 0;) {
      text.append(buffer.data(), size);
    }
    return text.substr(filling.size());
  }

  std::array<int, 2> ends{};
  std::string filling;
};

TEST(LineWriter, DropsAndCountsWhatABlockedPipeDoesNotTake) {
  const FullPipe pipe;
  Metrics metrics("", "");
  int losses_reported = 0;
  Mailbox<int64_t> recoveries;
  {
    LineWriter writer(pipe.ends[1], {.thread_name = "test",
                                     .max_waiting_lines = 2,
                                     .write_patience = absl::Milliseconds(1),
                                     .on_loss = [&](std::string_view) { ++losses_reported; },
                                     .on_recovery = [&](int64_t lost) { recoveries.Put(lost); }});
    for (const char* line : {"1\n", "2\n", "3\n"}) writer.Write(line);
    writer.CountLossesIn(metrics, "lost_total", "");
    writer.Write("4\n");
    EXPECT_EQ(metrics.Counter("lost_total", "").Value(), 2);

    EXPECT_EQ(writer.Flush(absl::Milliseconds(1)), 2);
    writer.Write("last words\n");
  }
  EXPECT_EQ(pipe.ReadToEnd(), "1\nlast words\n");
  EXPECT_EQ(losses_reported, 1);
  EXPECT_EQ(recoveries.Take(), 3);
}

TEST(BackgroundLog, ABrokenInvariantIsWrittenAfterTheLinesBeforeIt) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto crash = [] {
    LogInBackground();
    LogInfo("the line before");
    REKINDLE_CHECK(getpid() == 0);
  };
  EXPECT_DEATH(crash(), "info the line before\n.*broken invariant: getpid");
}

}  // namespace
}  // namespace rekindle
