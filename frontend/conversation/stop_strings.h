#pragma once

#include <span>
#include <string>
#include <string_view>

namespace rekindle {

// Cuts a streamed text at its first stop string. It holds back any text that could still become a
// stop string. The first stop string is the one that ends first, or the longer of two that end
// together, so the result does not depend on how the text is split into pieces. Not thread-safe.
class StopStrings {
 public:
  // `stops` must outlive this object, and must hold no empty string.
  StopStrings(std::span<const std::string> stops, bool include_stop)
      : stops_(stops), include_stop_(include_stop) {}

  // Returns the text that can now be sent. If `may_stop` is false, a stop string that ends in
  // `piece` is treated as ordinary text. Do not call this once stopped() is true.
  std::string Push(std::string_view piece, bool may_stop = true);

  // Ends the text, and returns what was held back.
  std::string Flush();

  bool stopped() const { return stopped_; }

 private:
  // Cuts `held_` at the first stop string that ends past `old_size`, if there is one.
  bool CutAtStop(size_t old_size);
  bool StartsAStop(std::string_view text) const;

  std::span<const std::string> stops_;
  bool include_stop_;
  std::string held_;
  bool stopped_ = false;
};

}  // namespace rekindle
