// The flags that name a model and say how to run it, for every command that takes one.
#pragma once

#include <optional>
#include <string>

#include "cli/flags/flag.h"
#include "engine/program/kv_layout.h"
#include "engine/weights/quantization.h"

namespace rekindle {

enum class DeviceChoice { kAuto, kCpu, kCuda };

Flag ModelArgument(std::string& model);
Flag RevisionFlag(std::string& revision);
Flag DeviceFlag(DeviceChoice& device);
Flag MaxModelLenFlag(std::optional<int>& tokens);
Flag QuantizationFlag(std::optional<QuantizeTo>& quantization);
FlagType<KvType> KvTypeValue();

}  // namespace rekindle
