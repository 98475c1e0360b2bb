// Stands in for the driver's library. Each card draws 250 J between readings.
//   GPU-1         A whole card that is 40% busy, with 40 GiB in use.
//   GPU-card      A card of four slices in MIG mode, with 24 GiB in use.
//   MIG-instance  One of that card's instances, with 12 GiB in use.
#include <string_view>

namespace {

constexpr int kNotSupported = 3;
constexpr int kNotFound = 6;
constexpr int kWrongVersion = 25;

struct Device {
  std::string_view uuid;
  unsigned long long used_gib = 0;
  unsigned slices = 0;
  Device* card = nullptr;
  unsigned long long millijoules = 0;
};

struct Memory {
  unsigned version;
  unsigned long long total, reserved, free, used;
};

Device whole = {"GPU-1", 40};
Device divided = {"GPU-card", 24, 4};
Device instance = {"MIG-instance", 12, 0, &divided};

}  // namespace

extern "C" {

int nvmlInit_v2() { return 0; }
const char* nvmlErrorString(int error) {
  return error == kNotFound ? "Not Found" : "Not Supported";
}

int nvmlDeviceGetHandleByUUID(const char* uuid, void** handle) {
  for (Device* device : {&whole, &divided, &instance}) {
    if (device->uuid != uuid) continue;
    *handle = device;
    return 0;
  }
  return kNotFound;
}

int nvmlDeviceGetDeviceHandleFromMigDeviceHandle(void* handle, void** card) {
  *card = static_cast<Device*>(handle)->card;
  return *card == nullptr ? kNotSupported : 0;
}

int nvmlDeviceGetMaxMigDeviceCount(void* handle, unsigned* count) {
  *count = static_cast<Device*>(handle)->slices;
  return 0;
}

int nvmlDeviceGetTotalEnergyConsumption(void* handle, unsigned long long* energy) {
  if (handle == &instance) return kNotSupported;
  *energy = static_cast<Device*>(handle)->millijoules += 250'000;
  return 0;
}

int nvmlDeviceGetUtilizationRates(void* handle, unsigned* percents) {
  if (handle != &whole) return kNotSupported;
  percents[0] = 40;
  percents[1] = 99;
  return 0;
}

int nvmlDeviceGetMemoryInfo_v2(void* handle, void* result) {
  auto* memory = static_cast<Memory*>(result);
  if (memory->version != 0x02000028) return kWrongVersion;
  memory->used = static_cast<Device*>(handle)->used_gib << 30;
  return 0;
}
}
