#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "core/base/file.h"
#include "core/base/log.h"
#include "core/base/status.h"

namespace rekindle {

// Holds a value that is loaded again whenever the bytes that it comes from change. If the new bytes
// are invalid, the last good value stays in force. Any thread may call Current(), but only one at a
// time may call Poll().
template <typename T>
class WatchedSecret {
 public:
  using Ptr = std::shared_ptr<WatchedSecret>;

  // Loads the value now, and watches `files`. Poll() compares their contents, which works however
  // they are replaced: in place, by a rename, or behind a symbolic link as in Kubernetes. A change
  // takes effect only when two polls in a row have seen the same bytes, so that a half-written file
  // is ignored.
  static StatusOr<Ptr> FromFiles(const std::vector<std::filesystem::path>& files,
                                 std::function<StatusOr<T>()> load) {
    auto watched = std::make_shared<WatchedSecret>();
    watched->name_ = files[0].native();
    watched->read_ = [files] {
      std::string bytes;
      for (const auto& file : files) bytes += ReadFile(file).value_or("");
      return bytes;
    };
    watched->load_ = [load = std::move(load)](const std::string& /*bytes*/) { return load(); };
    watched->may_be_half_written_ = true;
    watched->loaded_ = watched->seen_ = watched->read_();
    RETURN_IF_ERROR(watched->Reload());
    return watched;
  }

  // Watches the result of `text`, which only Poll() calls. The value is T() until a poll finds a
  // valid text.
  static Ptr FromText(const std::string& name, std::function<std::string()> text,
                      std::function<StatusOr<T>(const std::string&)> parse) {
    auto watched = std::make_shared<WatchedSecret>();
    watched->name_ = name;
    watched->read_ = std::move(text);
    watched->load_ = std::move(parse);
    return watched;
  }

  // Returns the same pointer until the value is loaded again.
  std::shared_ptr<const T> Current() const {
    const std::lock_guard lock(mutex_);
    return value_;
  }

  void Poll() {
    const std::string bytes = read_();
    if (may_be_half_written_ && std::exchange(seen_, bytes) != bytes) return;
    if (bytes == loaded_) return;
    loaded_ = bytes;
    const Status status = Reload();
    if (status.ok()) return LogInfo("read {}{}", name_, may_be_half_written_ ? " again" : "");
    LogError("{}; keeping what was read before", Message(status));
  }

 private:
  Status Reload() {
    ASSIGN_OR_RETURN(T value, load_(loaded_));
    auto other = std::make_shared<const T>(std::move(value));
    const std::lock_guard lock(mutex_);
    value_.swap(other);  // The old value, which may be large, is destroyed outside the lock.
    return OkStatus();
  }

  std::string name_;
  std::function<std::string()> read_;
  std::function<StatusOr<T>(const std::string& bytes)> load_;
  bool may_be_half_written_ = false;
  std::string seen_;
  std::string loaded_;
  mutable std::mutex mutex_;
  std::shared_ptr<const T> value_ = std::make_shared<const T>();
};

}  // namespace rekindle
