#include "engine/scheduler/sequence.h"

#include "engine/sampling/make_sample_spec.h"

namespace rekindle {

bool Sequence::CanDecode() const {
  if (!kv.decoding() || !may_sample()) return false;
  if (kv.planned() < size()) return true;
  // The token to compute is still being sampled by the step in flight. The next step can be planned
  // without knowing it, unless it will end the answer or the next SampleSpec depends on it.
  return size() + 1 < max_size && !NeedsHistory(request);
}

}  // namespace rekindle
