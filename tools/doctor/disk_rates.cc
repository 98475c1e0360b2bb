#include "tools/doctor/disk_rates.h"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <future>
#include <random>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "agent/cache/files/file_store.h"
#include "core/base/clock.h"

namespace rekindle::doctor {
namespace {

constexpr int kThreads = 8;

// Times `blocks_each` calls of `move(thread, key)` on each thread. A call moves one block.
template <typename Move>
StatusOr<double> BlocksPerSecond(int64_t blocks_each, Move move) {
  const absl::Time start = MonotonicNow();
  std::vector<std::future<Status>> threads;
  for (int thread = 0; thread < kThreads; ++thread) {
    threads.push_back(std::async([=]() -> Status {
      for (int64_t i = 0; i < blocks_each; ++i) {
        const int64_t number = i * kThreads + thread;
        BlockKey key;
        std::memcpy(key.bytes.data(), &number, sizeof(number));
        RETURN_IF_ERROR(move(thread, key));
      }
      return OkStatus();
    }));
  }
  for (std::future<Status>& thread : threads) RETURN_IF_ERROR(thread.get());
  return static_cast<double>(blocks_each * kThreads) /
         absl::ToDoubleSeconds(MonotonicNow() - start);
}

}  // namespace

StatusOr<DiskRates> MeasureDisk(const std::filesystem::path& folder, Device& device,
                                int64_t block_bytes, int64_t size_bytes) {
  const int64_t stride = PaddedBytes(block_bytes);
  ASSIGN_OR_RETURN(const auto memory, device.AllocateHost(kThreads * stride));
  // The bytes are random, because some disks and file systems compress.
  std::generate_n(reinterpret_cast<uint64_t*>(memory->bytes().data()), kThreads * stride / 8,
                  std::mt19937_64());
  const auto block = [&](int thread) {
    return memory->bytes().subspan(thread * stride, block_bytes);
  };

  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) return ErrnoError(error.value(), folder.string());
  std::string scratch = folder / "doctor-XXXXXX";
  if (mkdtemp(scratch.data()) == nullptr) return ErrnoError(errno, folder.string());
  const absl::Cleanup remove = [&] { std::filesystem::remove_all(scratch, error); };

  const FileStore store(scratch, {"doctor", "none", block_bytes});
  const int64_t blocks_each = std::max<int64_t>(1, size_bytes / block_bytes / kThreads);
  ASSIGN_OR_RETURN(const double written,
                   BlocksPerSecond(blocks_each, [&](int thread, const BlockKey& key) {
                     return store.Write(key, block(thread), absl::Now());
                   }));
  ASSIGN_OR_RETURN(const double read,
                   BlocksPerSecond(blocks_each, [&](int thread, const BlockKey& key) {
                     return store.Read(key, block(thread));
                   }));
  const auto size = static_cast<double>(block_bytes);
  return DiskRates{written * size, read * size};
}

}  // namespace rekindle::doctor
