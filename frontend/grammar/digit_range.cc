#include "frontend/grammar/digit_range.h"

#include <vector>

namespace rekindle {

Grammar::NodeId AddDigitRange(Grammar& grammar, Int128 low, Int128 high, int places, int base,
                              DigitSpelling spell, Grammar::NodeId next) {
  if (places == 0) return next;
  Int128 unit = 1;
  for (int i = 1; i < places; ++i) unit *= base;
  const auto starting = [&](int first, int last, Int128 rest_low, Int128 rest_high) {
    return spell(places - 1, first, last,
                 AddDigitRange(grammar, rest_low, rest_high, places - 1, base, spell, next));
  };
  int first = static_cast<int>(low / unit);
  int last = static_cast<int>(high / unit);
  if (first == last) return starting(first, last, low % unit, high % unit);

  // The remaining digits are restricted only after the lowest and the highest leading digit.
  std::vector<Grammar::NodeId> parts;
  if (low % unit != 0) {
    parts.push_back(starting(first, first, low % unit, unit - 1));
    ++first;
  }
  if (high % unit != unit - 1) {
    parts.push_back(starting(last, last, 0, high % unit));
    --last;
  }
  if (first <= last) parts.push_back(starting(first, last, 0, unit - 1));
  return grammar.AnyOf(parts);
}

}  // namespace rekindle
