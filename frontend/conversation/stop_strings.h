#pragma once

#include <span>
#include <string>
#include <string_view>

namespace rekindle {

// Passes text on up to its first stop string, holding back whatever could still become one. The
// first is the one that ends first, then the longer, so how the text is split does not matter.
class StopStrings {
 public:
  // `stops` must outlive this, and none may be empty.
  StopStrings(std::span<const std::string> stops, bool include_stop)
      : stops_(stops), include_stop_(include_stop) {}

  // The text that is now certain. Unless `may_stop`, a stop string that ends in `piece` is ordinary
  // text. Not after stopped().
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
