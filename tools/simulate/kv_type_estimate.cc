#include "tools/simulate/kv_type_estimate.h"

#include <cmath>

namespace rekindle {
namespace {

// This is an assumption that errs on the slow side. With 8 bits, prefill attention has to convert
// the KV that it reads to 16 bits, and its kernel has not been timed on an H100.
constexpr double kPrefillAttentionSlowdown = 2;

}  // namespace

Status UseKvType(KvType type, HardwareProfile& hardware) {
  if (hardware.kv_bits == (type == KvType::k8Bit ? 8 : 16)) return OkStatus();
  if (type == KvType::k16Bit) {
    return InvalidArgument("--kv-type is 16bit, but the profile's figures are for 8-bit KV");
  }
  const double share = static_cast<double>(KvVectorBytes(type, hardware.head_size)) /
                       static_cast<double>(KvVectorBytes(KvType::k16Bit, hardware.head_size));
  hardware.kv_bits = 8;
  // A window's block keeps its number of pages, and a state keeps its size.
  const CacheShape shape = hardware.shape();
  const int64_t token_bytes =
      std::llround(share * static_cast<double>(hardware.page_bytes()) / hardware.block_tokens);
  hardware.kv_bytes_per_token = shape.full_pages * token_bytes;
  hardware.window_bytes_per_token = shape.window_pages * token_bytes;
  hardware.step.decode_context_s *= share;  // A decode is bound by the bytes that it reads.
  hardware.step.prefill_pair_s *= kPrefillAttentionSlowdown;
  return OkStatus();
}

}  // namespace rekindle
