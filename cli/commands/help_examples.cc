#include "cli/commands/help_examples.h"

#include <string>

namespace rekindle {
namespace {

constexpr Example kExamples[] = {
    {"Download a small model, and serve it at http://127.0.0.1:8000/v1",
     "serve HuggingFaceTB/SmolLM2-135M-Instruct"},
    {"Serve a folder to other machines, and keep its KV on a fast disk",
     "serve /models/chat --host 0.0.0.0 --api-keys keys.yaml --nvme-dir /mnt/nvme"},
    {"Be a node for the controllers that have the same token",
     "agent Qwen/Qwen3-0.6B --host 0.0.0.0 --cluster-token-file token"},
    {"Route over two nodes",
     "controller --agent http://node1:8001 --agent http://node2:8001 --cluster-token-file token"},
    {"Run the ModelPools of a namespace, as the Helm chart does",
     "controller --kubernetes --namespace llm"},
    {"Measure a server with one client, then with four",
     "bench http://127.0.0.1:8000 --input-tokens 256 --output-tokens 64 --concurrency 1,4"},
    {"Replay a trace, and write a page with charts",
     "bench http://127.0.0.1:8000 --trace day.jsonl --html report.html"},
    {"See whether a model would be served, and which GPUs hold it", "inspect Qwen/Qwen3-30B-A3B"},
    {"The same with 4-bit weights and a shorter context, for a script",
     "inspect Qwen/Qwen3-30B-A3B --quantization int4 --max-model-len 8192 --json"},
    {"Fetch a model ahead of serving it", "download Qwen/Qwen3-0.6B"},
    {"See which models take up the disk", "cache ls /mnt/nvme"},
    {"Look for damaged blocks", "cache verify /mnt/nvme"},
    {"Remove the blocks that have not been used for a day",
     "cache gc /mnt/nvme --cache-max-age 24h"},
    {"Predict the latency of chats on H100s, at three loads",
     "simulate --hardware h100 --scenario chat --users 10,20,40"},
    {"The same on hardware that rekindle doctor has measured",
     "simulate --hardware mine.yaml --scenario chat --users 10,20,40"},
    {"Check the GPUs, or else the CPU", "doctor"},
    {"Measure a model and a disk, and write a profile for rekindle simulate",
     "doctor Qwen/Qwen3-0.6B --nvme-dir /mnt/nvme --profile mine.yaml"},
};

}  // namespace

std::vector<Example> ExamplesOf(std::string_view command) {
  std::vector<Example> found;
  for (const Example& example : kExamples) {
    if (example.words == command || example.words.starts_with(std::string(command) + ' ')) {
      found.push_back(example);
    }
  }
  return found;
}

}  // namespace rekindle
