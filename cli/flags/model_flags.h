// The flags that name a model and say how to run it, for every command that takes one.
#pragma once

#include <string>

#include "cli/flags/flag.h"
#include "engine/program/kv_layout.h"

namespace rekindle {

enum class DeviceChoice { kAuto, kCpu, kCuda };

Flag ModelArgument(std::string& model);
Flag RevisionFlag(std::string& revision);
Flag DeviceFlag(DeviceChoice& device);
FlagType<KvType> KvTypeValue();

}  // namespace rekindle
