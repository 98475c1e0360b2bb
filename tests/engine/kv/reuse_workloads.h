// Seeded workloads for comparing adaptive eviction with LRU.
#pragma once

#include <gtest/gtest.h>

#include <cstring>
#include <random>
#include <vector>

#include "engine/prefix_use.h"

namespace rekindle {

// A workload is one request a second.
using ReuseWorkload = std::vector<PrefixUse>;
// The hit of each of a workload's requests, in blocks.
using Hits = std::vector<int>;

inline PrefixUse UseOf(const char* tenant, uint64_t name, int blocks,
                       std::vector<BlockKey> start = {}) {
  std::mt19937_64 random(name);
  for (int i = 0; i < blocks; ++i) {
    const uint64_t bits = random();
    std::memcpy(start.emplace_back().bytes.data(), &bits, sizeof bits);
  }
  const int prompt_blocks = static_cast<int>(start.size());
  return {std::move(start), prompt_blocks, tenant};
}

// Only one of two tenants repeats its prompts, and they swap roles now and then, so that what has
// been learned is wrong. LRU needs room for 33 prompts of 8 blocks to give every hit.
inline ReuseWorkload SwappingTenants(int rounds, int rounds_per_swap) {
  ReuseWorkload uses;
  for (int round = 0; round < rounds; ++round) {
    uses.push_back(UseOf("a", 2 * uint64_t(round), 8));
    uses.push_back(UseOf("b", 2 * uint64_t(round) + 1, 8));
    const int which = round / rounds_per_swap % 2;
    if (round >= 10) uses.push_back(UseOf(which == 0 ? "a" : "b", 2 * (round - 10) + which, 8));
  }
  return uses;
}

// The same prompts of 8 blocks come in turn. LRU gives no hit unless it has room for all.
inline ReuseWorkload Rhythm(int requests, int prompts) {
  ReuseWorkload uses;
  for (int i = 0; i < requests; ++i) uses.push_back(UseOf("a", 1'000'000 + i % prompts, 8));
  return uses;
}

// Prompts of 8 blocks come in random order, so that there is nothing to learn but noise.
inline ReuseWorkload RandomPrompts(uint64_t seed, int requests, int prompts) {
  std::mt19937_64 random(seed);
  ReuseWorkload uses;
  for (int i = 0; i < requests; ++i) uses.push_back(UseOf("a", random() % prompts, 8));
  return uses;
}

// Requests continue, repeat or branch from earlier ones, by odds that change every 150 requests.
inline ReuseWorkload ChangingConversations(uint64_t seed, int requests) {
  std::mt19937_64 random(seed);
  ReuseWorkload uses;
  size_t reach = 0;
  uint64_t fresh_percent = 0;
  for (int i = 0; i < requests; ++i) {
    if (i % 150 == 0) {
      reach = size_t{4} << (random() % 6);
      fresh_percent = 10 + random() % 70;
    }
    std::vector<BlockKey> start;
    if (i > 0 && random() % 100 >= fresh_percent) {
      start = uses[i - 1 - random() % std::min(reach, uses.size())].keys;
      if (start.size() > 24 || random() % 4 == 0) start.resize(1 + random() % start.size());
    }
    const int blocks = static_cast<int>(start.empty() ? 1 + random() % 12 : random() % 4);
    const int shared = static_cast<int>(start.size());
    uses.push_back(UseOf(random() % 2 == 0 ? "a" : "b", random(), blocks, std::move(start)));
    if (shared > 0 && blocks > 0) uses.back().checkpoints.push_back(shared);
  }
  return uses;
}

// Reporting this before each request gives a tier all the credit that it can use, so that it
// follows the learned order alone.
inline PrefixUse BoundlessUse() { return {.keys = {}, .prompt_blocks = 1'000'000}; }

// Returns how far `hits` are ahead of `lru`, in points of hit rate, after the last request and at
// the worst moment.
struct Lead {
  double at_end = 0;
  double at_worst = 0;
};
inline Lead LeadOver(const Hits& lru, const Hits& hits, const ReuseWorkload& uses) {
  Lead lead;
  double ahead = 0;
  double requested = 0;
  for (size_t i = 0; i < uses.size(); ++i) {
    ahead += hits.at(i) - lru.at(i);
    requested += uses[i].prompt_blocks;
    lead.at_end = 100 * ahead / requested;
    lead.at_worst = std::min(lead.at_worst, lead.at_end);
  }
  return lead;
}

}  // namespace rekindle
