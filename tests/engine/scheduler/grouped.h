// The fixture for tests of models that keep a window or a state.
#pragma once

#include <tuple>

#include "tests/engine/scheduler/rig.h"

namespace rekindle {

inline constexpr CacheShape kToyWindowed = {.window_pages = 2, .window_tokens = 150};
inline constexpr CacheShape kToyRecurrent = {.state_pages = 3};
inline constexpr CacheShape kToyWindowOnly = {
    .full_pages = 0, .window_pages = 1, .window_tokens = 128};
inline constexpr CacheShape kToyWithBoth = {
    .window_pages = 1, .window_tokens = 65, .state_pages = 2};

// Its parameters are the shape and the pipeline's depth.
class ShapeTest : public testing::TestWithParam<std::tuple<CacheShape, int>> {
 protected:
  static const CacheShape& shape() { return std::get<0>(GetParam()); }
  static SchedulerOptions Options(int blocks = 200) {
    SchedulerOptions options = ToyOptions(blocks);
    std::tie(options.shape, options.pipeline_depth) = GetParam();
    return options;
  }
  // Returns the key of the last page of the checkpoint at `point` of `text`.
  static BlockKey CheckpointKey(const std::vector<Token>& text, int point) {
    const GroupBlock of = CheckpointAt(shape(), point).back();
    return PageKey(shape(), of, KeysOf(text).at(of.block), shape().pages(of.group) - 1);
  }
  static std::vector<BlockKey> KeysOf(const std::vector<Token>& text) {
    std::vector<BlockKey> keys;
    ExtendBlockKeys("", "", text, keys);
    return keys;
  }
};

class Grouped : public ShapeTest {};       // It runs with all four shapes.
class Checkpointed : public ShapeTest {};  // These have the full group and another.
class Recurrent : public ShapeTest {};     // These have a state.
class Windowed : public ShapeTest {};      // These have a window and no state.

inline std::vector<Token> Join(std::vector<Token> text, const std::vector<Token>& more) {
  text.insert(text.end(), more.begin(), more.end());
  return text;
}

// Returns the prompt of the turn that follows `stream`.
inline std::vector<Token> NextTurn(const Stream& stream, int new_tokens = 10) {
  return Join(Join(stream.prompt, stream.tokens), Tokens(new_tokens, 99));
}

// Answers the prompt with three tokens, checks them, and returns the tokens that were hits.
inline int HitOf(Rig& rig, const std::vector<Token>& prompt) {
  const Stream& stream = rig.Run(Request(prompt, 3));
  ExpectAnswered(stream, 3);
  return CachedTokens(stream);
}

// Does the same on a new engine whose store holds `stored`.
inline int HitAfterRestart(const SchedulerOptions& options, std::map<BlockKey, Rig::BlockKv> stored,
                           const std::vector<Token>& prompt) {
  Rig rig(options);
  rig.stored = std::move(stored);
  return HitOf(rig, prompt);
}

}  // namespace rekindle
