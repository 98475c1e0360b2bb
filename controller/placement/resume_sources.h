#pragma once

#include "controller/directory/block_directory.h"
#include "controller/placement/placement_policy.h"
#include "controller/placement/remote_prefix.h"

namespace rekindle {

// Fills in the candidate's demand, for a model that is not plain. It says where the engine would
// get what it needs to resume at the point to which `supply` takes it from `own_point`. Its node
// may hold full blocks beyond its own point, and those are not fetched.
void DescribeResume(const BlockDirectory::Match& match, int own_point,
                    const RemotePrefix::Supply& supply, Candidate& candidate);

}  // namespace rekindle
