// The messages of cluster.proto, as the rest of the program sees them. Whatever Decode() accepts is
// safe to use: a rate is positive, an index is small, and so on.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "core/base/status.h"
#include "core/generator.h"
#include "core/model_card.h"
#include "core/placement_log.h"
#include "core/report.h"

namespace rekindle::cluster {

inline constexpr int kVersion = 1;
inline constexpr std::string_view kContentType = "application/x-protobuf";
inline constexpr std::string_view kDescriptionPath = "/cluster";
inline constexpr std::string_view kBlocksPath = "/cluster/v1/blocks";
// An id follows each of these.
inline constexpr std::string_view kModelPath = "/cluster/v1/models/";
inline constexpr std::string_view kNewSessionPath = "/cluster/v1/sessions/new/";
inline constexpr std::string_view kSessionPath = "/cluster/v1/sessions/";
inline constexpr std::string_view kPlacementsPath = "/cluster/v1/placements/";

inline constexpr size_t kMaxMessageBytes = size_t{256} << 20;
// Each side speaks at least this often, if only to show that it is there.
inline constexpr absl::Duration kHeartbeatInterval = absl::Seconds(1);

using StreamId = uint64_t;

struct Description {
  std::vector<int> versions = {kVersion};
  std::string boot_id;
  std::string pool;
  std::vector<std::string> model_names;  // At least one.
  std::string model_id;
};

// What losing the agent would cost; see AgentState.
struct Activity {
  absl::Duration idle;
  int64_t cached_blocks = 0;
  int64_t recent_hit_tokens = 0;
};

// Only the first half of each block's key travels; the rest arrives as zeros.
struct Update {
  uint64_t sequence = 0;
  std::string session_id;
  std::vector<AgentReport> reports;
  std::vector<std::pair<StreamId, GenerateEvent>> events;
  std::optional<Activity> activity;
};

// Tokens for an agent's metrics; see TokenCounter. The id is random, and tells a batch that is sent
// again from a new one.
struct Counts {
  bool empty() const { return prompts.empty() && outputs.empty(); }

  uint64_t id = 0;
  std::vector<std::pair<std::string, Usage>> prompts;  // Each with its tenant.
  std::map<std::string, int64_t> outputs;              // By tenant.
};

// A request's `engine` is set, and its `constraint` travels in `grammars`.
struct Commands {
  std::vector<std::pair<StreamId, GenerateRequest>> generate;
  std::vector<StreamId> cancel;
  std::vector<PlacementRecord> placements;
  std::vector<std::string> tenants;
  // An empty one stands for the last that the session carried, as the choices of a request share
  // it.
  std::map<StreamId, std::string> grammars;
  std::vector<Counts> counts{};
};

// Two encoded Updates, or Commands, one after the other are the encoding of both merged.
std::string Encode(const Description& description);
std::string Encode(const ModelCard& card);
std::string Encode(const Update& update);
std::string Encode(const Commands& commands);
std::string Encode(const std::vector<PlacementRecord>& placements);

Status Decode(std::string_view bytes, Description& description);
Status Decode(std::string_view bytes, ModelCard& card);
Status Decode(std::string_view bytes, Update& update);
Status Decode(std::string_view bytes, Commands& commands);
Status Decode(std::string_view bytes, std::vector<PlacementRecord>& placements);

// The key that has `half` as its Short(), and zeros for the rest.
BlockKey KeyFromHalf(uint64_t half);

// `message` after its length.
std::string Frame(std::string_view message);
// Takes the first message off `bytes`. Nothing if it has not wholly arrived.
StatusOr<std::optional<std::string_view>> TakeFrame(std::string_view& bytes);

}  // namespace rekindle::cluster
