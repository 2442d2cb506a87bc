// Running graphs.

#ifndef LOOPGRAD_SESSION_H_
#define LOOPGRAD_SESSION_H_

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "loopgrad/compiled_function.h"
#include "loopgrad/graph/graph.h"

namespace loopgrad {
namespace internal {
struct SessionAccess;
}  // namespace internal

// What carries out a run.
enum class Engine : uint8_t {
  kAuto,         // Native, if the program links it, for a run that has a loop or much work, or is often repeated.
  kNative,       // Machine code, compiled for the fed shapes.
  kInterpreter,  // One kernel call per node.
};

// How a Session or a Jit function runs.
struct SessionOptions {
  Engine engine = Engine::kAuto;
  // The most that one run uses; zero for as many as the process has cores.
  int threads = 0;
  // A run fails if it lasts longer, with any compiling that it starts. Prepare and Compile have no limit.
  absl::Duration timeout = absl::InfiniteDuration();
  // A run fails if its values take more bytes; zero for no limit.
  int64_t memory_limit = 0;
  // A run fails if a fetch has a NaN or an infinity, and names the first op, feed, constant or variable that one came
  // from. Runs use the interpreter.
  bool check_numerics = false;
  // By default a run treats subnormal numbers as zeros, as TensorFlow does: many processors are slow on them.
  bool keep_subnormals = false;
};

// Values for tensors, by name. A number takes the dtype of its tensor. A variable that is fed starts from that value in
// one run, which leaves the session's own as it is.
using Feeds = std::vector<std::pair<std::string, Operand>>;

// How a run is carried out.
struct RunPlan {
  // A node for which native code calls the interpreter's kernel.
  struct Fallback {
    std::string node;
    std::string op;
    bool in_loop = false;
  };

  // How native code runs a loop. Those inside one that is on lanes are not listed.
  struct Loop {
    std::string node;
    // The trips that one core makes at once, one to a SIMD lane.
    int lanes = 1;
    // Whether its trips are shared out among the cores.
    bool shares_cores = false;
    // Why it is not on lanes; empty if it is.
    std::string reason;
  };

  // Never kAuto.
  Engine engine = Engine::kInterpreter;
  std::vector<Fallback> fallbacks;
  std::vector<Loop> loops;
  // Whether the code takes some sizes of the feeds at run time, and so serves other shapes too.
  bool is_general = false;
};

// Runs one graph and holds its variables. Any number of threads may call it at once, while none changes the graph.
class Session {
 public:
  // Shares `graph`, and compiles nothing yet.
  explicit Session(Graph graph, SessionOptions options = {});
  Session(Session&&) noexcept;
  Session& operator=(Session&&) noexcept;
  ~Session();

  // Computes the tensors named in `fetches`, and runs the nodes named in `targets`. The first call with given names
  // and shapes compiles; later ones reuse that.
  absl::StatusOr<std::vector<Tensor>> Run(const Feeds& feeds, const std::vector<std::string>& fetches,
                                          const std::vector<std::string>& targets = {});
  // Does the compiling for such a Run, and says what came of it.
  absl::StatusOr<RunPlan> Prepare(const Feeds& feeds, const std::vector<std::string>& fetches,
                                  const std::vector<std::string>& targets = {});
  // The same run for feeds like these, on buffers: an input for each feed, and an output for each fetch. It shares
  // the session's variables, and is native even without a loop.
  absl::StatusOr<CompiledFunction> Compile(const Feeds& feeds, const std::vector<std::string>& fetches,
                                           const std::vector<std::string>& targets = {});
  // The names of the graph's variables, in its order.
  std::vector<std::string> VariableNames() const;
  // The value that one has in this session, and a new one for it.
  absl::StatusOr<Tensor> ReadVariable(const std::string& name) const;
  absl::Status SetVariable(const std::string& name, const Operand& value);

  // Makes the runs that are under way fail soon, also those that are compiling. Later ones are not affected. A signal
  // handler may call it.
  void Cancel();

 private:
  friend struct internal::SessionAccess;
  class Implementation;

  std::unique_ptr<Implementation> implementation_;
};

}  // namespace loopgrad

#endif  // LOOPGRAD_SESSION_H_
