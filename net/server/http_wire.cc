#include "net/server/http_wire.h"

#include <algorithm>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <charconv>
#include <iterator>
#include <utility>

#include "absl/strings/ascii.h"

namespace rekindle {
namespace {

namespace http = boost::beast::http;

// Every response starts with these bytes, so they can be sent before its status is known.
constexpr std::string_view kStatusLineStart = "HTTP/1.1 ";

// A body that takes memory only as its bytes arrive. Beast's own reserves all that the
// Content-Length header announces.
struct GrowingBody : http::string_body {
  struct reader : http::string_body::reader {
    using http::string_body::reader::reader;
    void init(const boost::optional<uint64_t>& /*length*/, boost::system::error_code& error) {
      error = {};
    }
  };
};

std::string DecodePath(std::string_view target) {
  target = target.substr(0, target.find('?'));
  std::string path;
  for (size_t i = 0; i < target.size(); ++i) {
    const char* digits = target.data() + i + 1;
    uint8_t escaped = 0;
    if (target[i] == '%' && i + 2 < target.size() &&
        std::from_chars(digits, digits + 2, escaped, 16).ptr == digits + 2) {
      path += static_cast<char>(escaped);
      i += 2;
    } else {
      path += target[i];
    }
  }
  return path;
}

}  // namespace

std::string_view ServerRequest::BearerToken() const {
  constexpr std::string_view kScheme = "bearer ";
  const auto header = std::ranges::find(headers, "authorization", &HeaderFields::value_type::first);
  if (header == headers.end()) return {};
  const std::string_view value = header->second;
  if (absl::AsciiStrToLower(header->second.substr(0, kScheme.size())) != kScheme) return {};
  return value.substr(std::min(value.find_first_not_of(' ', kScheme.size()), value.size()));
}

struct RequestParser::Beast : http::request_parser<GrowingBody> {};

RequestParser::RequestParser(size_t max_header_bytes, size_t max_body_bytes)
    : max_header_bytes_(max_header_bytes),
      max_body_bytes_(max_body_bytes),
      beast_(std::make_unique<Beast>()) {
  beast_->header_limit(max_header_bytes_);
  beast_->body_limit(max_body_bytes);
}

RequestParser::~RequestParser() = default;

RequestParser::Result RequestParser::Parse(std::string& input) {
  const bool had_header = beast_->is_header_done();
  std::string_view rest = input;
  for (bool starved = false; !starved && !rest.empty() && !beast_->is_done();) {
    if (std::optional<Refused> refused = Step(rest, starved)) return *std::move(refused);
  }
  input.erase(0, input.size() - rest.size());
  if (beast_->is_done()) return Release();
  return NeedsMore{.awaits_continue =
                       !had_header && beast_->is_header_done() && beast_->get().version() > 10 &&
                       boost::beast::iequals(beast_->get()[http::field::expect], "100-continue")};
}

std::optional<RequestParser::Refused> RequestParser::Step(std::string_view& input, bool& starved) {
  const bool in_header = !beast_->is_header_done();
  // Beast applies its header limit to each call separately, and not at all to chunk headers. So the
  // limit is enforced here, by bounding how much input Beast sees.
  const size_t window = max_header_bytes_ - (in_header ? used_bytes_ : 0);
  boost::system::error_code error;
  const size_t used =
      beast_->put(boost::asio::const_buffer(input.data(), std::min(input.size(), window)), error);
  const bool needs_more = error == http::error::need_more;
  starved = needs_more && used == 0;
  if (error == http::error::header_limit ||
      (input.size() >= window && (in_header ? needs_more : starved))) {
    return Refused{431, fmt::format("the headers exceed {} bytes", max_header_bytes_)};
  }
  if (error == http::error::body_limit) {
    return Refused{413, fmt::format("the body exceeds {} bytes", max_body_bytes_)};
  }
  if (error && !needs_more) return Refused{400, "malformed HTTP request: " + error.message()};
  // With any other transfer encoding, Beast would parse the body as the next request.
  if (in_header && beast_->is_header_done() && !beast_->chunked() &&
      beast_->get().count(http::field::transfer_encoding) > 0) {
    return Refused{400, "the only Transfer-Encoding supported is chunked"};
  }
  input.remove_prefix(used);
  used_bytes_ += used;
  return std::nullopt;
}

RequestParser::Complete RequestParser::Release() {
  http::request<GrowingBody> message = beast_->release();
  Complete complete;
  complete.framing = {.keep_alive = message.keep_alive(),
                      .reads_chunks = message.version() > 10,
                      .head_only = message.method() == http::verb::head};
  ServerRequest& request = complete.request;
  request.method = complete.framing.head_only ? "GET" : std::string(message.method_string());
  request.path = DecodePath({message.target().data(), message.target().size()});
  for (const auto& field : message) {
    request.headers.emplace_back(absl::AsciiStrToLower(std::string(field.name_string())),
                                 std::string(field.value()));
  }
  request.body = std::move(message.body());
  // The memory limits count the body's size, so its capacity, which may be twice that, is cut to
  // fit.
  request.body.shrink_to_fit();
  return complete;
}

void ResponseFramer::Append(const ResponsePart& part, std::string& out) {
  if (part.head) AppendHead(part, out);
  ended_ = part.last;
  if (framing_.head_only) return;
  if (!chunked_) {
    out += part.body;
    return;
  }
  // An empty chunk would end the body.
  if (!part.body.empty()) out += fmt::format("{:x}\r\n{}\r\n", part.body.size(), part.body);
  if (part.last) out += "0\r\n\r\n";
}

std::string ResponseFramer::NextProbe() {
  if (ended_ || probes_ == kStatusLineStart.size()) return "";
  if (!has_head_) return std::string(kStatusLineStart.substr(probes_++, 1));
  ++probes_;
  if (framing_.head_only) return "";
  if (chunked_) return "0";             // This becomes a leading zero of the next chunk's size.
  return is_event_stream_ ? "\n" : "";  // An empty line between events means nothing.
}

void ResponseFramer::AppendHead(const ResponsePart& part, std::string& out) {
  has_head_ = true;
  chunked_ = part.streamed && framing_.reads_chunks;
  if (part.streamed && !chunked_) CloseAfterwards();
  const int status = part.head->status;
  out += fmt::format("{}{} {}\r\n", kStatusLineStart.substr(probes_), status,
                     std::string(http::obsolete_reason(http::int_to_status(status))));
  for (auto [name, value] : part.head->headers) {
    is_event_stream_ |= name == "content-type" && value.starts_with("text/event-stream");
    std::replace_if(value.begin(), value.end(), absl::ascii_iscntrl, ' ');
    out += fmt::format("{}: {}\r\n", name, value);
  }
  if (chunked_) out += "transfer-encoding: chunked\r\n";
  if (!part.streamed) out += fmt::format("content-length: {}\r\n", part.body.size());
  out += fmt::format("connection: {}\r\n\r\n", framing_.keep_alive ? "keep-alive" : "close");
}

}  // namespace rekindle
