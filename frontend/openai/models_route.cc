#include "frontend/openai/models_route.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "frontend/server/responses.h"

namespace rekindle::openai {
namespace {

constexpr size_t kConversationBytes = 1024;
constexpr size_t kConversationMessages = 8;

std::vector<std::string> DistinctNames(const std::vector<ModelListing>& models) {
  std::vector<std::string> names;
  for (const ModelListing& model : models) {
    if (std::ranges::count(names, model.name) == 0) names.push_back(model.name);
  }
  return names;
}

bool AllPoolsHave(const std::vector<ModelListing>& models, const std::string& name) {
  std::set<PoolLabels> all;
  std::set<PoolLabels> named;
  for (const ModelListing& model : models) {
    all.insert(model.labels);
    if (model.name == name) named.insert(model.labels);
  }
  return all == named;
}

// If several pools serve the name, the smallest of their contexts is reported.
std::string ModelJson(const std::vector<ModelListing>& models, const std::string& name,
                      absl::Time created) {
  std::optional<int> context;
  for (const ModelListing& model : models) {
    if (model.name != name || !model.max_model_len) continue;
    context = std::min(context.value_or(*model.max_model_len), *model.max_model_len);
  }
  return fmt::format(
      R"({{"id":{},"object":"model","created":{},"owned_by":"rekindle","max_model_len":{}}})",
      QuoteJson(name), absl::ToUnixSeconds(created), context ? std::to_string(*context) : "null");
}

std::string StartOf(const RequestField& text) {
  const RequestField part = text.is_array() ? text.Item(0) : text;
  const RequestField plain = text.is_array() && !part.is_string() ? part["text"] : part;
  return std::string(plain.String().value_or("").substr(0, kConversationBytes));
}

}  // namespace

StatusOr<ModelListing> FindModel(const std::vector<ModelListing>& models,
                                 std::optional<std::string_view> name) {
  if (!name && !models.empty() && AllPoolsHave(models, models[0].name)) return models[0];
  const auto found = std::ranges::find(models, name.value_or(""), &ModelListing::name);
  if (found != models.end()) return *found;
  const std::string names =
      models.empty() ? "none" : fmt::to_string(fmt::join(DistinctNames(models), ", "));
  return WithParam(
      name ? NotFound("the model \"{}\" does not exist; this server has: {}", Excerpt(*name), names)
           : InvalidArgument("model is required; this server has: {}", names),
      "model");
}

std::string ConversationOf(const RequestField& body) {
  // Errors are ignored here, because the same fields are checked when the request is read in full.
  Status ignored;
  const RequestField fields(body.json(), ignored);
  if (fields["prompt_cache_key"].present()) return StartOf(fields["prompt_cache_key"]);
  for (size_t i = 0; i < kConversationMessages; ++i) {
    const RequestField message = fields["messages"].Item(i);
    if (message["role"].String() == "user") return StartOf(message["content"]);
  }
  const RequestField prompt = fields["prompt"];
  if (!prompt.is_array() || prompt.Item(0).is_string()) return StartOf(prompt);
  std::string tokens;
  for (size_t i = 0; i < kBlockTokens; ++i) {
    tokens += fmt::format("{} ", prompt.Item(i).Integer64().value_or(0));
  }
  return tokens;
}

ServerResponse HandleModelsRoute(const std::vector<ModelListing>& models, absl::Time created,
                                 const ServerRequest& request) {
  if (request.method != "GET") return WrongMethod(request, "GET");
  if (request.path != kModelsPath) {
    const auto model = FindModel(models, request.path.substr(kModelsPath.size() + 1));
    return model.ok() ? JsonResponse(ModelJson(models, model->name, created))
                      : ErrorResponse(model.status());
  }
  std::vector<std::string> list = DistinctNames(models);
  for (std::string& entry : list) entry = ModelJson(models, entry, created);
  return JsonResponse(fmt::format(R"({{"object":"list","data":[{}]}})", fmt::join(list, ",")));
}

}  // namespace rekindle::openai
