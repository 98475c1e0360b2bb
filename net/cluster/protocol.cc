// Holds the framing, and the messages that precede a session. A session's own messages are in
// update_codec.cc and commands_codec.cc.
#include "net/cluster/protocol.h"

#include <array>
#include <bit>
#include <cstring>

#include "net/cluster/wire_fields.h"

namespace rekindle::cluster {

static_assert(std::endian::native == std::endian::little);

std::string Encode(const Description& description) {
  wire::Description out;
  Fill(description.versions, out.mutable_versions());
  out.set_boot_id(description.boot_id);
  out.set_pool(description.pool);
  Fill(description.model_names, out.mutable_model_names());
  out.set_model_id(description.model_id);
  return out.SerializeAsString();
}

Status Decode(std::string_view bytes, Description& description) {
  wire::Description in;
  RETURN_IF_ERROR(Parse(bytes, in));
  description = {ToVector(in.versions()), in.boot_id(), in.pool(), ToVector(in.model_names()),
                 in.model_id()};
  if (description.model_names.empty()) return InvalidArgument("the description names no model");
  return OkStatus();
}

std::string Encode(const ModelCard& card) {
  wire::Model out;
  out.set_digest(card.digest);
  out.set_max_model_len(card.max_model_len);
  out.set_vocab_size(card.vocab_size);
  Fill(card.end_tokens, out.mutable_end_tokens());
  WriteSampling(card.sampling_defaults, *out.mutable_sampling_defaults());
  for (const auto& [name, content] : card.text_files) {
    wire::Model::File& file = *out.add_text_files();
    file.set_name(name);
    file.set_content(content);
  }
  return out.SerializeAsString();
}

Status Decode(std::string_view bytes, ModelCard& card) {
  wire::Model in;
  RETURN_IF_ERROR(Parse(bytes, in));
  card.digest = in.digest();
  card.max_model_len = in.max_model_len();
  card.vocab_size = in.vocab_size();
  card.end_tokens = ToVector(in.end_tokens());
  ASSIGN_OR_RETURN(card.sampling_defaults, ReadSampling(in.sampling_defaults()));
  for (const auto& file : in.text_files()) card.text_files[file.name()] = file.content();
  return OkStatus();
}

BlockKey KeyFromHalf(uint64_t half) {
  return std::bit_cast<BlockKey>(std::array<uint64_t, 2>{half, 0});
}

std::string Frame(std::string_view message) {
  const auto length = std::bit_cast<std::array<char, 4>>(static_cast<uint32_t>(message.size()));
  return std::string(length.data(), length.size()).append(message);
}

StatusOr<std::optional<std::string_view>> TakeFrame(std::string_view& bytes) {
  uint32_t length = 0;
  if (bytes.size() < sizeof length) return std::optional<std::string_view>();
  std::memcpy(&length, bytes.data(), sizeof length);
  if (length > kMaxMessageBytes) return InvalidArgument("a message claims {} bytes", length);
  if (bytes.size() < sizeof length + length) return std::optional<std::string_view>();
  const std::string_view message = bytes.substr(sizeof length, length);
  bytes.remove_prefix(sizeof length + length);
  return std::optional(message);
}

}  // namespace rekindle::cluster
