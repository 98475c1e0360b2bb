// The messages of cluster.proto, as the rest of the program sees them. Decode() checks and clamps
// what it reads, so its result is safe to use: a rate is positive, an index is small, and so on.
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
// An id is appended to each of these paths.
inline constexpr std::string_view kModelPath = "/cluster/v1/models/";
inline constexpr std::string_view kNewSessionPath = "/cluster/v1/sessions/new/";
inline constexpr std::string_view kSessionPath = "/cluster/v1/sessions/";
inline constexpr std::string_view kPlacementsPath = "/cluster/v1/placements/";

inline constexpr size_t kMaxMessageBytes = size_t{256} << 20;
// Each side of a session sends a message at least this often, to show that it is alive.
inline constexpr absl::Duration kHeartbeatInterval = absl::Seconds(1);

using StreamId = uint64_t;

// Says who an agent is and which model it runs. A controller fetches it before opening a session.
struct Description {
  std::vector<int> versions = {kVersion};
  std::string boot_id;
  std::string pool;
  std::vector<std::string> model_names;  // There is at least one name.
  std::string model_id;
};

// Says how much an agent is used, so that a scale-down can remove the least useful. AgentState in
// controller/fleet/fleet_control.h describes the fields.
struct Activity {
  absl::Duration idle;
  int64_t cached_blocks = 0;
  int64_t recent_hit_tokens = 0;
};

// What an agent sends a controller in a session. Only the first half of each block's key is sent,
// and the second half is decoded as zeros.
struct Update {
  uint64_t sequence = 0;
  std::string session_id;
  std::vector<AgentReport> reports;
  std::vector<std::pair<StreamId, GenerateEvent>> events;
  std::optional<Activity> activity;
};

// A batch of token counts for an agent's metrics; see TokenCounter. The id is random, and lets the
// agent recognise a batch that is sent twice.
struct Counts {
  bool empty() const { return prompts.empty() && outputs.empty(); }

  uint64_t id = 0;
  std::vector<std::pair<std::string, Usage>> prompts;  // Each usage is paired with its tenant.
  std::map<std::string, int64_t> outputs;              // The keys are tenants.
};

// What a controller sends an agent in a session. Each request must have its `engine` set. Its
// `constraint` is not sent, and goes in `grammars` instead.
struct Commands {
  std::vector<std::pair<StreamId, GenerateRequest>> generate;
  std::vector<StreamId> cancel;
  std::vector<PlacementRecord> placements;
  std::vector<std::string> tenants;
  // The encoded grammar of each constrained stream. An empty grammar means the last one that the
  // session carried, so that the choices of one request send theirs only once.
  std::map<StreamId, std::string> grammars;
  std::vector<Counts> counts{};
};

// Concatenating two encoded Updates, or two encoded Commands, gives the encoding of both merged.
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

// Returns the key whose Short() is `half`, and whose other bytes are zero.
BlockKey KeyFromHalf(uint64_t half);

// Returns `message` with its length before it, as four little-endian bytes.
std::string Frame(std::string_view message);
// Removes the first framed message from `bytes` and returns it. Returns nothing if that message has
// not wholly arrived.
StatusOr<std::optional<std::string_view>> TakeFrame(std::string_view& bytes);

}  // namespace rekindle::cluster
