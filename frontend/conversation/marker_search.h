// Helpers for finding a marker, such as <think> or <tool_call>, in a text that arrives in pieces.
// `held` is the text that has arrived and has not been passed on yet. Their results do not depend
// on how the text is split into pieces.
#pragma once

#include <string>
#include <string_view>

namespace rekindle {

inline constexpr std::string_view kWhiteSpace = " \n\r\t";

// Returns `text` without its leading white space. It skips no more than MoveTextBefore() would have
// held back.
std::string_view SkipLeadingSpace(std::string_view text);

// Returns whether `held` is white space and an incomplete `marker`, so that only more text can tell
// whether the marker comes next.
bool MayBecomeMarker(std::string_view held, std::string_view marker);

// Moves the text that certainly precedes `marker` from `held` to `out`. White space that precedes
// the marker, or that could, stays in `held`. Returns whether `held` has the whole marker.
bool MoveTextBefore(std::string_view marker, std::string& held, std::string& out);

}  // namespace rekindle
