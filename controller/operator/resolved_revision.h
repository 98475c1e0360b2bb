// Keeps all of a pool's agents on one commit of a hub model, although its branch may move.
//
// A controller has neither the pool's hub token nor its mirror, proxy or route. So the revision is
// looked up by a resolver: a short-lived pod that is made from the agents' template, and that
// leaves "COMMIT BYTES" as its termination message. The operator records that in the pool's status.
// It also records it on the Deployment, since a restored backup or an old CRD drops the status.
#pragma once

#include <optional>
#include <string>

#include "controller/operator/model_pool.h"

namespace rekindle {

// Annotations: the Resolution's source, on a resolver and a Deployment, and its text, on the
// latter.
inline constexpr char kSourceAnnotation[] = "rekindle.dev/resolved-from";
inline constexpr char kResolutionAnnotation[] = "rekindle.dev/resolution";

// `text` is "COMMIT BYTES". Returns nothing if it is anything else.
std::optional<ResolvedRevision> ParseResolution(const std::string& source, const std::string& text);
std::string ResolutionText(const ResolvedRevision& resolution);

// The resolution of the pool's present spec that its status or its Deployment records.
std::optional<ResolvedRevision> RecordedResolution(const ModelPool& pool);
// That one, or else the one that a resolver has just found.
std::optional<ResolvedRevision> KnownResolution(const ModelPool& pool);

}  // namespace rekindle
