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

// The first annotation holds ResolvedRevision::source, on a resolver pod and on a Deployment. The
// second holds ResolutionText(), on a Deployment.
inline constexpr char kSourceAnnotation[] = "rekindle.dev/resolved-from";
inline constexpr char kResolutionAnnotation[] = "rekindle.dev/resolution";

// `text` is "COMMIT BYTES". Returns nothing if it is anything else.
std::optional<ResolvedRevision> ParseResolution(const std::string& source, const std::string& text);
std::string ResolutionText(const ResolvedRevision& resolution);

// Returns the revision that the pool's status or Deployment records for its present spec.
std::optional<ResolvedRevision> RecordedResolution(const ModelPool& pool);
// Returns the recorded revision, or else the one that a resolver has just found.
std::optional<ResolvedRevision> KnownResolution(const ModelPool& pool);

}  // namespace rekindle
