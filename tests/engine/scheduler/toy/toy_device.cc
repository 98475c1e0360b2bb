#include "tests/engine/scheduler/toy/toy_device.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <optional>

namespace rekindle {
namespace {

uint32_t Mix(uint32_t state, uint32_t value) {
  return (state ^ value ^ state >> 15) * 2654435761U + 1;
}
uint32_t ContextAfter(uint32_t context, Token token) { return Mix(context, Mix(context, token)); }
Token NextToken(uint32_t context) { return static_cast<Token>((context >> 8) % kToyVocab); }

}  // namespace

std::vector<Token> Answer(const std::vector<Token>& prompt, size_t count) {
  uint32_t context = 0;
  for (const Token token : prompt) context = ContextAfter(context, token);
  std::vector<Token> answer;
  while (answer.size() < count) {
    answer.push_back(NextToken(context));
    context = ContextAfter(context, answer.back());
  }
  return answer;
}

void ToyDevice::BeginLoad(BlockId id) {
  EXPECT_FALSE(loads_.contains(id) || stores_.contains(id));
  ++loads_[id];
}

void ToyDevice::EndLoad(BlockId id, const Page* content) {
  // A miss overwrites the page too, because nothing may rely on a page that a transfer holds.
  pages_.at(id) = content == nullptr ? Page(block_tokens_) : *content;
  loads_.erase(id);
}

const ToyDevice::Page& ToyDevice::EndStore(BlockId id) {
  if (--stores_.at(id) == 0) stores_.erase(id);
  return pages_.at(id);
}

ToyDevice::Page& ToyDevice::Access(const Slice& slice, BlockId id, bool writes) {
  Use& use = uses_.try_emplace(id, Use{&slice}).first->second;
  EXPECT_FALSE(use.slice != &slice && (writes || use.is_written)) << "two slices use page " << id;
  EXPECT_FALSE(loads_.contains(id) || (writes && stores_.contains(id))) << id << " is being copied";
  use.is_written = use.is_written || writes;
  return pages_.at(id);
}

ToyDevice::Cell* ToyDevice::CellsOf(const Slice& slice, CacheGroup group, int page, int block,
                                    bool writes) {
  if (group == CacheGroup::kFull) return Access(slice, slice.blocks.at(block), writes).data();
  const int first = shape_.FirstWindowBlock(slice.position, block_tokens_);
  const int index = (block - first) * shape_.window_pages + page;
  return Access(slice, slice.window_pages.at(index), writes).data();
}

uint32_t ToyDevice::ReadContext(const Slice& slice) {
  if (slice.position == 0) return 0;
  std::optional<uint32_t> context;
  const auto agree = [&](uint32_t found) {
    EXPECT_EQ(context.value_or(found), found) << "the groups differ at " << slice.position;
    context = found;
  };
  for (const CacheGroup group : {CacheGroup::kFull, CacheGroup::kWindow}) {
    const int first =
        group == CacheGroup::kFull ? 0 : std::max(0, slice.position - shape_.window_tokens + 1);
    for (int page = 0; page < shape_.pages(group); ++page) {
      const Cell* cells = nullptr;
      uint32_t chain = 0;
      int wrong = 0;
      for (int at = first; at < slice.position; ++at) {
        if (at == first || at % block_tokens_ == 0) {
          cells = CellsOf(slice, group, page, at / block_tokens_, false);
        }
        const Cell& cell = cells[at % block_tokens_];
        if (at == first && first > 0) chain = cell.before;
        wrong += cell == Cell{chain, cell.after, at, group, page} ? 0 : 1;
        chain = cell.after;
      }
      EXPECT_EQ(wrong, 0) << "tokens are not those before " << slice.position;
      agree(chain);
    }
  }
  for (int page = 0; page < shape_.state_pages; ++page) {
    const Cell& cell = Access(slice, slice.state_from.at(page), false)[0];
    EXPECT_TRUE((cell == Cell{0, cell.after, slice.position - 1, CacheGroup::kState, page}))
        << "the state after " << cell.position << " is read at " << slice.position;
    agree(cell.after);
  }
  return context.value();
}

uint32_t ToyDevice::RunSlice(const Slice& slice) {
  const int end = slice.position + static_cast<int>(slice.tokens.size());
  const int blocks = BlocksFor(end, block_tokens_);
  EXPECT_EQ(slice.blocks.size(), blocks * shape_.full_pages);
  EXPECT_EQ(
      slice.window_pages.size(),
      (blocks - shape_.FirstWindowBlock(slice.position, block_tokens_)) * shape_.window_pages);
  EXPECT_EQ(slice.state_from.size(), slice.position > 0 ? shape_.state_pages : 0);
  EXPECT_EQ(slice.state_to.size(), shape_.state_pages);
  EXPECT_TRUE(slice.state_from == slice.state_to ||
              std::ranges::find_first_of(slice.state_from, slice.state_to) ==
                  slice.state_from.end());

  std::vector<uint32_t> contexts = {ReadContext(slice)};
  for (const Token token : slice.tokens) {
    contexts.push_back(ContextAfter(
        contexts.back(), slice.carried_from ? last_sampled_.at(*slice.carried_from) : token));
  }
  for (const CacheGroup group : {CacheGroup::kFull, CacheGroup::kWindow}) {
    for (int page = 0; page < shape_.pages(group); ++page) {
      Cell* cells = nullptr;
      for (int at = slice.position, i = 0; at < end; ++at, ++i) {
        if (i == 0 || at % block_tokens_ == 0) {
          cells = CellsOf(slice, group, page, at / block_tokens_, true);
        }
        cells[at % block_tokens_] = {contexts[i], contexts[i + 1], at, group, page};
      }
    }
  }
  for (int page = 0; page < shape_.state_pages; ++page) {
    Page& cells = Access(slice, slice.state_to.at(page), true);
    std::ranges::fill(cells, Cell());
    cells[0] = {0, contexts.back(), end - 1, CacheGroup::kState, page};
  }
  return contexts.back();
}

std::vector<SampledToken> ToyDevice::Run(const Step& step) {
  uses_.clear();
  for (const BlockCopy& copy : step.copies) pages_.at(copy.to) = pages_.at(copy.from);
  std::vector<SampledToken> sampled;
  for (const Slice& slice : step.slices) {
    const Token token = NextToken(RunSlice(slice));
    if (!slice.sample) continue;
    sampled.push_back({token, 0, {}});
    if (slice.sample->mask.empty()) continue;
    EXPECT_EQ(slice.sample->mask[token / 32], 1U << (token % 32)) << "the mask is stale";
  }
  last_sampled_.clear();
  for (const SampledToken& token : sampled) last_sampled_.push_back(token.token);
  return sampled;
}

}  // namespace rekindle
