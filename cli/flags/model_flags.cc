#include "cli/flags/model_flags.h"

namespace rekindle {

Flag ModelArgument(std::string& model) {
  FlagType<std::string> type = TextValue("MODEL");
  type.parse = [](const std::string& text) -> StatusOr<std::string> {
    ASSIGN_OR_RETURN(const std::filesystem::path path, PathValue("").parse(text));
    return path.string();
  };
  return {"model", model, type, "A model's folder, or its id on the Hugging Face hub"};
}

Flag RevisionFlag(std::string& revision) {
  return {"revision", revision, TextValue("NAME"), "A branch, tag or commit on the hub"};
}

Flag DeviceFlag(DeviceChoice& device) {
  const auto choices = ChoiceValue<DeviceChoice>(
      {{"auto", DeviceChoice::kAuto}, {"cpu", DeviceChoice::kCpu}, {"cuda", DeviceChoice::kCuda}});
  return {"device", device, choices, "What computes; auto takes the GPUs if there are any"};
}

Flag MaxModelLenFlag(std::optional<int>& tokens) {
  return {"max-model-len", tokens, IntegerValue(1), "Tokens in a prompt and its answer together"};
}

Flag QuantizationFlag(std::optional<QuantizeTo>& quantization) {
  const auto choices =
      ChoiceValue<QuantizeTo>({{"fp8", QuantizeTo::kFp8}, {"int4", QuantizeTo::kInt4}});
  return {"quantization", quantization, choices,
          "Packs a 16-bit checkpoint's weights as they load"};
}

FlagType<KvType> KvTypeValue() {
  return ChoiceValue<KvType>({{"16bit", KvType::k16Bit}, {"8bit", KvType::k8Bit}});
}

}  // namespace rekindle
