#include "frontend/server/choice_launcher.h"

#include <gtest/gtest.h>

#include <deque>
#include <random>

namespace rekindle {
namespace {

// The test plays an engine with a small queue and no other clients. It accepts or refuses the
// launches in order, while running choices end at random.
TEST(ChoiceLauncher, EveryChoiceRunsOnceHoweverSmallTheQueue) {
  for (uint32_t seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const int n = 1 + static_cast<int>(random() % 12);
    const size_t places = 1 + random() % 6;
    std::vector<int> prompts(1 + random() % 4);
    for (int& tokens : prompts) tokens = std::array{5, 64, 100'000, 1'000'000}[random() % 4];
    ChoiceLauncher launcher(prompts, n);
    std::deque<ChoiceLauncher::Launch> sent;
    std::deque<size_t> running;
    std::vector<int> runs(prompts.size() * n);
    for (;;) {
      while (const auto launch = launcher.Next()) sent.push_back(*launch);
      if (!sent.empty() && (running.empty() || random() % 4 > 0)) {
        const size_t choice = sent.front().choice;
        sent.pop_front();
        if (running.size() == places) {
          ASSERT_TRUE(launcher.OnRefused(choice));
          continue;
        }
        launcher.OnAccepted(choice);
        running.push_back(choice);
        if (prompts[choice / n] >= 64 && choice % n != 0) {
          EXPECT_EQ(runs[choice - choice % n], 1) << "it did not wait for its prompt";
        }
      } else if (!running.empty()) {
        ++runs[running.front()];
        launcher.OnPromptComputed(running.front());
        launcher.OnEnded();
        running.pop_front();
      } else {
        break;
      }
    }
    EXPECT_EQ(runs, std::vector(runs.size(), 1));
    EXPECT_TRUE(launcher.has_accepted_all());
  }
}

}  // namespace
}  // namespace rekindle
