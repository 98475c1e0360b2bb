#include "frontend/conversation/stop_strings.h"

#include <gtest/gtest.h>

#include <random>
#include <vector>

namespace rekindle {
namespace {

// The reference implementation. It grows the text a byte at a time until it ends with a stop
// string.
std::string CutNaively(const std::string& text, const std::vector<std::string>& stops) {
  for (size_t end = 1; end <= text.size(); ++end) {
    size_t longest = 0;
    for (const std::string& stop : stops) {
      if (text.substr(0, end).ends_with(stop)) longest = std::max(longest, stop.size());
    }
    if (longest > 0) return text.substr(0, end - longest);
  }
  return text;
}

TEST(StopStringsTest, AnySplitOfTheTextIsCutAtTheSamePlace) {
  std::mt19937 random(1);
  const auto word = [&](size_t max_size) {
    std::string text(1 + random() % max_size, 'a');
    for (char& letter : text) letter = "abc"[random() % 3];
    return text;
  };
  for (int round = 0; round < 5000; ++round) {
    const std::vector<std::string> stops = {word(6), word(6), word(6)};
    const std::vector<std::string> pieces = {word(5), word(5), word(5), word(5)};
    StopStrings matcher(stops, /*include_stop=*/false);
    std::string text;
    std::string passed;
    for (const std::string& piece : pieces) {
      text += piece;
      if (!matcher.stopped()) passed += matcher.Push(piece);
    }
    ASSERT_EQ(passed + matcher.Flush(), CutNaively(text, stops)) << text;
  }
}

TEST(StopStringsTest, HoldsBackOnlyWhatCouldStillStop) {
  const std::vector<std::string> stops = {"END"};
  StopStrings matcher(stops, /*include_stop=*/false);
  EXPECT_EQ(matcher.Push("go E"), "go ");
  EXPECT_EQ(matcher.Push("N"), "");
  EXPECT_EQ(matcher.Push("E"), "EN");
  EXPECT_EQ(matcher.Push("x"), "Ex");
}

}  // namespace
}  // namespace rekindle
