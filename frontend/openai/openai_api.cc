#include "frontend/openai/openai_api.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/random/random.h"
#include "absl/time/clock.h"
#include "core/base/clock.h"
#include "core/base/work_queue.h"
#include "frontend/grammar/grammar_registry.h"
#include "frontend/json/json.h"
#include "frontend/openai/completion.h"
#include "frontend/openai/completion_request.h"
#include "frontend/openai/models_route.h"
#include "frontend/openai/placements_route.h"
#include "frontend/openai/prefetch_route.h"
#include "frontend/openai/prompt_fields.h"
#include "frontend/server/request_metrics.h"
#include "frontend/server/responses.h"
#include "frontend/server/usage_logger.h"

namespace rekindle {
namespace openai {
namespace {

// A route that takes a JSON body. If `generates` is set, the route generates a completion. If
// `respond` is set, that function returns its response. With neither, the route prefetches.
struct PostRoute {
  std::string_view path;
  std::string_view id_prefix;
  std::optional<CompletionKind> generates;
  std::string (*respond)(const RequestField& body, const ServedModel& model);
};

constexpr auto kPostRoutes = std::to_array<PostRoute>({
    {"/v1/chat/completions", "chatcmpl", CompletionKind::kChat, nullptr},
    {"/v1/completions", "cmpl", CompletionKind::kText, nullptr},
    {"/v1/cache/prefetch", "req", std::nullopt, nullptr},
    {"/tokenize", "req", std::nullopt, Tokenize},
    {"/detokenize", "req", std::nullopt, Detokenize},
});

// A request to a PostRoute, from its arrival until an engine accepts it. Only one thread uses it at
// a time.
struct Job {
  const PostRoute& route;
  ApiCall call;
  std::string body;
  // The metrics of the request's pool, or `no_pool_` until the pool is known.
  RequestMetrics* metrics;
  int rebinds_left = 0;
  PoolLabels labels{};
};
using JobPtr = std::shared_ptr<Job>;

class Api final : public OpenAiApi {
 public:
  Api(ModelCatalog& catalog, const Metrics& metrics, ApiOptions options)
      : catalog_(catalog),
        options_(std::move(options)),
        metrics_(metrics),
        no_pool_(metrics),
        monitoring_(options_.serve_metrics ? &metrics_ : nullptr, options_.ready, options_.alive,
                    options_.metrics_access),
        text_work_({.name = "text",
                    .threads = options_.text_threads,
                    .spare_threads = 1,
                    .max_tasks = static_cast<int64_t>(options_.max_pending_requests),
                    .max_bytes = static_cast<int64_t>(options_.max_pending_bytes)}) {
    for (const int status : {400, 408, 413, 429, 431}) Refusals(status);
    DeclareSeries();
  }

  void Handle(ServerRequest request, std::shared_ptr<Responder> responder) override {
    const std::string& path = request.path;
    if (monitoring_.Serves(path))
      return monitoring_.Handle(std::move(request), std::move(responder));
    const auto* route = std::ranges::find(kPostRoutes, path, &PostRoute::path);
    const bool takes_body = route != kPostRoutes.end();
    const ApiCall call{NewId(takes_body ? route->id_prefix : "req"), TenantOf(request),
                       MonotonicNow(), std::move(responder)};
    if (call.tenant.empty()) {
      if (takes_body && route->generates) no_pool_.CountRequest(call.tenant, 401);
      return call.Send(ErrorResponse(
          401, request.BearerToken().empty()
                   ? "an API key is required; send it as \"Authorization: Bearer KEY\""
                   : "the API key is not valid"));
    }
    if (path.starts_with(kPlacementsPath)) return HandlePlacementsRoute(catalog_, request, call);
    if (path == kModelsPath || path.starts_with(fmt::format("{}/", kModelsPath))) {
      return call.Send(HandleModelsRoute(catalog_.List(), started_, request));
    }
    if (!takes_body) return call.Send(NoSuchRoute(request));
    if (request.method != "POST") return call.Send(WrongMethod(request, "POST"));
    Enqueue(std::make_shared<Job>(
        Job{*route, call, std::move(request.body), &no_pool_, options_.rebinds}));
  }

  ServerResponse Refuse(int status, std::string_view message) override {
    Refusals(status).Increment();
    return ErrorResponse(status, message);
  }

  void DeclareSeries() override {
    const std::shared_ptr<const ApiKeys> keys = options_.keys ? options_.keys() : nullptr;
    std::set<RequestMetrics*> pools = {&no_pool_};
    for (const ModelListing& model : catalog_.List()) pools.insert(&MetricsOf(model.labels));
    const std::lock_guard lock(declared_mutex_);
    if (std::exchange(declared_, {pools, keys}) == std::pair(pools, keys)) return;
    if (keys) no_pool_.Declare("");
    const std::set<std::string> tenants =
        keys ? keys->tenants() : std::set{std::string(kDefaultTenant)};
    for (RequestMetrics* pool : pools) {
      for (const std::string& tenant : tenants) pool->Declare(tenant);
    }
  }

 private:
  prometheus::Counter& Refusals(int status) {
    return metrics_.Counter("rekindle_http_refusals_total",
                            "What was refused before it had been read whole, by HTTP status.",
                            {{"code", std::to_string(status)}});
  }

  std::string NewId(std::string_view prefix) {
    return fmt::format("{}-{:016x}{:016x}", prefix, absl::Uniform<uint64_t>(random_),
                       absl::Uniform<uint64_t>(random_));
  }

  // Returns an empty name if the request has no valid key.
  std::string TenantOf(const ServerRequest& request) const {
    if (!options_.keys) return std::string(kDefaultTenant);
    return options_.keys()->TenantOf(request.BearerToken()).value_or("");
  }

  RequestMetrics& MetricsOf(const PoolLabels& labels) {
    const std::lock_guard lock(pools_mutex_);
    return pools_.try_emplace(labels, metrics_.ForPool(labels.pool, labels.model)).first->second;
  }

  void Enqueue(const JobPtr& job) {
    const bool queued = text_work_.TryPost(job->call.tenant, job->body.size(), [this, job] {
      if (job->call.responder->disconnected()) return Count(*job, kClientClosedRequest);
      if (const Status status = Process(job); !status.ok()) Fail(*job, status);
    });
    if (!queued)
      Fail(*job, ResourceExhausted("too many requests are waiting to be read; try again"));
  }

  // Runs on a text thread. It sends the response, or hands the request on to whatever will. If it
  // returns an error, the caller sends that.
  Status Process(const JobPtr& job) {
    ASSIGN_OR_RETURN(const std::shared_ptr<const OrderedJson> json,
                     ParseJsonBody(job->body, options_.limits));
    Status error;
    const RequestField body(*json, error, options_.limits);
    const std::optional<std::string_view> name = body["model"].String();
    RETURN_IF_ERROR(error);
    const bool knows_all = catalog_.knows_all_names();
    const std::vector<ModelListing> models = catalog_.List();
    const StatusOr<ModelListing> found = FindModel(models, name);
    if (!found.ok() && !knows_all && (models.empty() || !name.value_or("").empty())) {
      return Await(job, std::string(name.value_or("")));
    }
    ASSIGN_OR_RETURN(const ModelListing model, found);
    std::optional<ModelBinding> binding =
        catalog_.Bind(model.name, [&] { return job->call.tenant + ConversationOf(body); });
    job->labels = binding ? binding->labels : model.labels;
    job->metrics = &MetricsOf(job->labels);
    if (!binding) return Await(job, model.name);

    if (job->route.respond != nullptr) {
      std::string response = job->route.respond(body, *binding->model);
      if (error.ok()) job->call.Send(JsonResponse(std::move(response)));
      return error;
    }
    const CompletionKind kind = job->route.generates.value_or(
        body["messages"].present() ? CompletionKind::kChat : CompletionKind::kText);
    CompletionRequest request = ReadCompletionRequest(body, kind, *binding->model);
    RETURN_IF_ERROR(error);
    if (request.grammar) {
      ASSIGN_OR_RETURN(request.grammar,
                       GrammarRegistry::Shared().Add(job->call.tenant, request.grammar));
    }
    request.model_name = model.name;
    job->call.responder->Post(
        [this, job, request = std::move(request), binding = *std::move(binding)]() mutable {
          if (!job->route.generates) {
            return RunPrefetch(job->call, std::move(request), std::move(binding));
          }
          std::function<void()> start_over;
          if (job->rebinds_left-- > 0) start_over = [this, job] { Enqueue(job); };
          RunCompletion(job->call, std::move(request), std::move(binding), *job->metrics,
                        options_.log, std::move(start_over));
        });
    return OkStatus();
  }

  Status Await(const JobPtr& job, std::string model_name) {
    const std::shared_ptr<Responder> responder = job->call.responder;
    // The callback goes through the server's thread, which stops running tasks before this object
    // is destroyed.
    const auto done = [this, job, responder](const Status& status) {
      responder->Post([this, job, status] { status.ok() ? Enqueue(job) : Fail(*job, status); });
    };
    catalog_.Await({std::move(model_name), job->call.tenant, job->body.size(),
                    [responder] { return responder->disconnected(); }, done});
    return OkStatus();
  }

  void Fail(const Job& job, const Status& error) const {
    Count(job, HttpStatusOf(error));
    job.call.Send(ErrorResponse(error));
  }

  // Counts and logs a request that ended before it reached an engine.
  void Count(const Job& job, int status) const {
    if (!job.route.generates) return;
    job.metrics->CountRequest(job.call.tenant, status);
    UsageLogger({job.call.id, job.call.tenant, job.labels}, job.call.arrival, {}, 1, options_.log)
        .Finish(status);
  }

  ModelCatalog& catalog_;
  const ApiOptions options_;
  const absl::Time started_ = absl::Now();
  Metrics metrics_;
  RequestMetrics no_pool_;
  std::mutex pools_mutex_;
  std::map<PoolLabels, RequestMetrics> pools_;
  std::mutex declared_mutex_;
  std::pair<std::set<RequestMetrics*>, std::shared_ptr<const ApiKeys>> declared_;
  MonitoringHandler monitoring_;
  absl::BitGen random_;  // Only the server's thread uses this.
  // This comes last, so that its threads end before the other members are destroyed.
  WorkQueue text_work_;
};

}  // namespace
}  // namespace openai

std::unique_ptr<OpenAiApi> OpenAiApi::Create(ModelCatalog& catalog, const Metrics& metrics,
                                             ApiOptions options) {
  REKINDLE_CHECK(options.text_threads > 0);
  return std::make_unique<openai::Api>(catalog, metrics, std::move(options));
}

}  // namespace rekindle
