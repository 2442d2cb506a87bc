// Where the results of a run go.

#ifndef TOOLS_FETCHES_H_
#define TOOLS_FETCHES_H_

#include <string>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "loopgrad/graph/tensor.h"
#include "tools/flags.h"

namespace loopgrad::internal::cli {

// Refuses two fetches that would share a file in --out.
absl::Status CheckFetchFiles(const Options& options);

// Writes one .npy file per fetch into --out, which it creates: a folder, or an .npz archive. A failure changes nothing.
absl::Status WriteFetches(const Options& options, absl::Span<const Tensor> values);

// One line per fetch, with every element.
std::string FetchesAsText(const Options& options, absl::Span<const Tensor> values);

}  // namespace loopgrad::internal::cli

#endif  // TOOLS_FETCHES_H_
