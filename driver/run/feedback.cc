#include "driver/run/feedback.h"

#include <algorithm>
#include <map>

#include "driver/run/array_names.h"
#include "ir/status.h"

namespace meshloom {
namespace {

// The donated arguments and the results of one shape that are still free.
struct Unpaired {
  std::vector<Donation> donations;
  Dims results;
};

}  // namespace

absl::StatusOr<std::vector<Donation>> ChooseFeedback(const Signature& signature,
                                                     absl::Span<const Donation> donations,
                                                     absl::Span<const std::string> feeds) {
  const ArrayNames arguments(signature.arguments, "arg");
  const ArrayNames results(signature.results, "out");
  std::vector<Donation> feedback;
  std::vector<bool> fed(signature.arguments.size());
  std::vector<bool> taken(signature.results.size());
  for (const absl::string_view feed : feeds) {
    const size_t equals = feed.rfind('=');
    if (equals == feed.npos) return BadInput("--feed: '", feed, "' is not ARGUMENT=RESULT");
    MESHLOOM_ASSIGN(const int64_t argument, arguments.Get(feed.substr(0, equals)));
    MESHLOOM_ASSIGN(const int64_t result, results.Get(feed.substr(equals + 1)));
    const Shape& wanted = signature.arguments[argument].shape;
    if (signature.results[result].shape != wanted) {
      return BadInput("--feed: ", results.Describe(result), " is ",
                      signature.results[result].shape.ToString(), ", but ",
                      arguments.Describe(argument), " is ", wanted.ToString());
    }
    if (fed[argument] || taken[result]) {
      return BadInput("--feed: '", feed, "' has an argument or a result that is paired already");
    }
    fed[argument] = taken[result] = true;
    feedback.push_back({argument, result});
  }

  std::map<std::string, Unpaired> by_shape;
  for (const Donation& link : donations) {
    if (fed[link.argument]) continue;
    by_shape[signature.arguments[link.argument].shape.ToString()].donations.push_back(link);
  }
  for (size_t i = 0; i < taken.size(); ++i) {
    if (!taken[i]) by_shape[signature.results[i].shape.ToString()].results.push_back(i);
  }
  for (auto& [shape, free] : by_shape) {
    if (free.donations.empty()) continue;
    if (free.results.size() != free.donations.size()) {
      return BadInput(
          "several steps need a result for ", arguments.Describe(free.donations[0].argument),
          ", and ", free.results.size(), " of type ", shape, " fit ", free.donations.size(),
          " donated: ", results.List(free.results), "; pair them with --feed=ARGUMENT=RESULT");
    }
    // The user's pairs may have taken the module's. The rest then keep their order.
    const bool intact = std::ranges::all_of(
        free.donations, [&](const Donation& link) { return !taken[link.result]; });
    for (size_t i = 0; i < free.results.size(); ++i) {
      feedback.push_back(intact ? free.donations[i]
                                : Donation{free.donations[i].argument, free.results[i]});
    }
  }
  if (feedback.empty()) {
    return BadInput(
        "several steps need results that replace arguments, and this module has none; give "
        "--feed=ARGUMENT=RESULT, or export it with jax.jit(step, donate_argnums=...) naming the "
        "state that a step updates");
  }
  std::ranges::sort(feedback, {}, &Donation::argument);
  return feedback;
}

}  // namespace meshloom
