#include "controller/operator/template_merge.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "controller/operator/model_pool.h"

namespace rekindle {
namespace {

using kube::At;
using kube::Json;

// Returns the field by which the items of `list` are matched in a merge, or null if the list is
// replaced whole.
const char* MergeKey(const std::string& list) {
  for (const char* named : {"containers", "initContainers", "volumes", "env", "imagePullSecrets",
                            "ports", "schedulingGates"}) {
    if (list == named) return "name";
  }
  return list == "volumeMounts" ? "mountPath" : nullptr;
}

void Merge(const Json& patch, const std::string& name, Json& target);

void MergeList(const Json& patch, const std::string& name, const char* key, Json& target) {
  for (const Json& item : patch) {
    const auto same = std::find_if(target.begin(), target.end(), [&](const Json& ours) {
      return At(ours, {key}) == At(item, {key});
    });
    if (same == target.end()) {
      target.push_back(item);
    } else if (name == "volumes" || name == "env") {
      *same = item;  // A volume or a variable has one source, so two cannot be merged.
    } else {
      Merge(item, "", *same);
    }
  }
}

void Merge(const Json& patch, const std::string& name, Json& target) {
  if (patch.is_object() && target.is_object()) {
    for (const auto& [field, value] : patch.get_ref<const Json::object_t&>()) {
      if (value.is_null()) {
        target.erase(field);
      } else {
        Merge(value, field, target[field]);
      }
    }
  } else if (const char* key = MergeKey(name); key && patch.is_array() && target.is_array()) {
    MergeList(patch, name, key, target);
  } else if (name == kRequiredTerms && patch.is_array() && target.is_array()) {
    // Appending keeps our rule of one agent on a node.
    target.insert(target.end(), patch.begin(), patch.end());
  } else {
    target = patch;
  }
}

}  // namespace

void MergeTemplate(const Json& patch, Json& target) { Merge(patch, "", target); }

}  // namespace rekindle
