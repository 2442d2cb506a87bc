// What a command leaves for main() to do.

#ifndef TOOLS_OUTCOME_H_
#define TOOLS_OUTCOME_H_

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/text/escape.h"

namespace loopgrad::internal::cli {

// The exit statuses.
inline constexpr int kDone = 0;
inline constexpr int kFailed = 1;
inline constexpr int kWrongUsage = 2;

class Outcome {
 public:
  int status = kDone;
  // For stdout and stderr. Commands print nothing themselves, so one that fails leaves stdout empty.
  std::string out;
  std::string err;

  // Adds a line to `err`.
  void Say(std::string_view message) { err += Text("loopgrad: ", Legible(message), "\n"); }

  // Makes `object` live as long as this does. The process ends first, which spares it the time to free a large graph.
  template <typename T>
  T& Keep(T object) {
    const auto kept = std::make_shared<T>(std::move(object));
    kept_.push_back(kept);
    return *kept;
  }

 private:
  std::vector<std::shared_ptr<void>> kept_;
};

}  // namespace loopgrad::internal::cli

#endif  // TOOLS_OUTCOME_H_
