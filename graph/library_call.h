// An op that is one C function on plain memory. The interpreter, machine code and objects that were compiled ahead of
// time all call that same function.

#ifndef LOOPGRAD_GRAPH_LIBRARY_CALL_H_
#define LOOPGRAD_GRAPH_LIBRARY_CALL_H_

#include <cstdint>
#include <functional>
#include <string>

#include "absl/status/status.h"
#include "loopgrad/graph/dim.h"

namespace loopgrad::internal {

struct LibraryCall {
  // `buffers` are the op's inputs, its outputs and then the scratch, all in row-major order. It returns 0, or a code
  // for `explain`.
  using Function = int (*)(void* const* buffers, const int64_t* parameters);

  Function function;
  // What a linker knows it by.
  std::string symbol;
  Dims parameters;
  // Words of 8 bytes.
  Dim scratch = 0;
  // What any other code than 0 means, unless there is an `explain`.
  std::string failure = "there is no memory for it";
  std::function<absl::Status(int64_t code)> explain;
  // Whether `symbol` is the user's, which takes a pointer and a number of elements for each input and each output.
  bool is_users = false;
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRAPH_LIBRARY_CALL_H_
