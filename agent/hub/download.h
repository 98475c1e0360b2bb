#pragma once

#include <string>
#include <vector>

#include "agent/hub/remote_repo.h"
#include "agent/hub/repo_cache.h"

namespace rekindle::hub {

// Adds those of `names` that it lacks to the snapshot of `commit`, in order. Each appears there
// only when it is whole and verified.
Status DownloadFiles(const RemoteRepo& remote, const RepoCache& cache, const std::string& commit,
                     const std::vector<std::string>& names);

// The size of those files together. It asks the hub only about the ones that the snapshot lacks.
StatusOr<int64_t> SizeOfFiles(const RemoteRepo& remote, const RepoCache& cache,
                              const std::string& commit, const std::vector<std::string>& names);

}  // namespace rekindle::hub
