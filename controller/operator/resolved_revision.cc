#include "controller/operator/resolved_revision.h"

#include <fmt/format.h>

#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace rekindle {

std::optional<ResolvedRevision> ParseResolution(const std::string& source,
                                                const std::string& text) {
  const std::vector<std::string> words =
      absl::StrSplit(text, absl::ByAnyChar(" \n"), absl::SkipEmpty());
  int64_t size_bytes = 0;
  if (words.size() != 2 || words[0].size() != 40 ||
      words[0].find_first_not_of("0123456789abcdef") != std::string::npos ||
      !absl::SimpleAtoi(words[1], &size_bytes) || size_bytes < 0) {
    return std::nullopt;
  }
  return ResolvedRevision{source, words[0], size_bytes};
}

std::string ResolutionText(const ResolvedRevision& resolution) {
  return fmt::format("{} {}", resolution.commit, resolution.size_bytes);
}

std::optional<ResolvedRevision> RecordedResolution(const ModelPool& pool) {
  if (pool.hub_source.empty()) return std::nullopt;
  const std::optional<ResolvedRevision>& in_status = pool.status.resolution;
  if (in_status && in_status->source == pool.hub_source) return in_status;
  if (!pool.deployment) return std::nullopt;
  const kube::Json& annotations = kube::At(*pool.deployment, {"metadata", "annotations"});
  if (kube::TextAt(annotations, {kSourceAnnotation}) != pool.hub_source) return std::nullopt;
  return ParseResolution(pool.hub_source, kube::TextAt(annotations, {kResolutionAnnotation}));
}

std::optional<ResolvedRevision> KnownResolution(const ModelPool& pool) {
  if (std::optional<ResolvedRevision> recorded = RecordedResolution(pool)) return recorded;
  for (const AgentPod& pod : pool.resolvers) {
    if (pod.resolution && pod.resolution->source == pool.hub_source) return pod.resolution;
  }
  return std::nullopt;
}

}  // namespace rekindle
