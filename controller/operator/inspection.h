// Sizes a pool from its model's config, and keeps agents from starting on a model that they would
// refuse.
//
// A controller can reach neither the model's files nor the code that reads them. So an inspector
// does: a short-lived pod like the resolver of resolved_revision.h, which runs `rekindle inspect`
// with the agents' image and flags. Its termination message is "WEIGHT_BYTES KV_BYTES_PER_TOKEN",
// or a refusal. The operator records the figures on the Deployment. A refusal stays in the finished
// pod, whose name depends on its content, so any change of the spec asks again.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "controller/operator/model_pool.h"

namespace rekindle {

// The first annotation holds Inspection::subject, on an inspector pod and on a Deployment. The
// second holds InspectionText(), on a Deployment.
inline constexpr char kSubjectAnnotation[] = "rekindle.dev/inspected-for";
inline constexpr char kInspectionAnnotation[] = "rekindle.dev/inspection";

// `text` is "WEIGHT_BYTES KV_BYTES_PER_TOKEN". Returns nothing if it is anything else.
std::optional<Inspection> ParseInspection(const std::string& subject, const std::string& text);
std::string InspectionText(const Inspection& inspection);

// Returns those arguments of an agent's container that `rekindle inspect` takes too.
std::vector<std::string> InspectedFlags(const kube::Json& agent);

// Sets the pool's `inspection_subject` and `inspection`. The pool must have its Deployment, its
// resolvers and its resolution.
void FindInspection(const Release& release, ModelPool& pool);

// Returns the inspection that the pool's Deployment records for its present spec.
std::optional<Inspection> RecordedInspection(const ModelPool& pool);

// Returns whether a resolver or an inspector that has ended should be replaced by now. One that was
// evicted or found nothing is. So is one that refused a model.path, whose files may since have been
// copied or mended. The refusal of a commit on the hub stands.
bool MustRepeatLookup(const ModelPool& pool, const AgentPod& pod, absl::Time now);

// Returns whether the pool's agents leave no room for its inspector, so that an update must go
// ahead without one.
bool InspectorIsCrowdedOut(const ModelPool& pool, absl::Time now);

}  // namespace rekindle
