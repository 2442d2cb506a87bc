// The stack of tapes and accumulators that hear of a thread's eager operations.

#ifndef LOOPGRAD_EAGER_LISTENERS_H_
#define LOOPGRAD_EAGER_LISTENERS_H_

#include <functional>
#include <memory>
#include <source_location>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/tensor_state.h"

namespace loopgrad::internal {

// How tapes and accumulators tell apart the values that one variable holds in turn. Each value has the id and the
// origin of a tensor, so one that a recorded write made is followed, and one that any other write made is not.

// The handle `tensor` under the id and the origin of the value that its variable holds now. Any other eager tensor, and
// a handle that has an id of its own already, stay as they are.
Tensor Versioned(const Tensor& tensor);
Tensors Versioned(absl::Span<const Tensor> tensors);

// Whether Versioned would change the eager `tensor`.
inline bool IsPlainHandle(const Tensor& tensor) {
  const TensorState& state = *TensorAccess::State(tensor);
  return state.value.whole_variable() && state.value.whole_variable()->id == state.id;
}

// Says that the variable of `handle` has just been given `value`.
void SetVersion(const Tensor& handle, const Tensor& value);

// The derivatives of an operation that is no op: a traced function, or a user's own.
struct CustomRule {
  std::string name;
  // Whether `backward` needs the values of the inputs. It never gets those of the outputs.
  bool reads_inputs = false;
  std::function<void(VjpContext&)> backward;
  // From a tangent for each input to one for each output. Undefined ones are zero.
  std::function<Tensors(const OpValues&, const Tensors& tangents)> forward;
};

// What has just run. It has either an op or a rule, and the handles among its inputs are Versioned.
struct Operation {
  const OpDef* op = nullptr;
  std::shared_ptr<const CustomRule> rule;
  absl::Span<const Tensor> inputs;
  absl::Span<const Tensor> outputs;
  const Attrs& attrs;
  std::source_location location;
};

// `error` as a message about the derivative of an op or, if that is null, of a rule.
absl::Status DerivativeError(const OpDef* op, const CustomRule* rule, const std::source_location& location,
                             const absl::Status& error);

// Whether the eager `tensor` is the handle of a variable that tapes watch unasked.
inline bool IsTrainable(const Tensor& tensor) {
  return IsPlainHandle(tensor) && ValueOf(tensor)->variable()->trainable;
}

class Listeners;

// A tape, an accumulator or a watcher of variables. Its owner must stop it before dropping it.
class Listener : public std::enable_shared_from_this<Listener> {
 public:
  enum class Kind : uint8_t { kTape, kAccumulator, kWatcher };

  explicit Listener(Kind kind) : kind_(kind) {}
  virtual ~Listener() = default;

  Kind kind() const { return kind_; }
  bool is_started() const { return stack_ != nullptr; }
  bool is_active() const { return is_started() && pauses_ == 0; }
  // Goes on the stack of the current Context, and leaves it from wherever it is by then.
  void Start();
  void Stop();

  // Whether it would record an operation on the eager `tensor`.
  virtual bool Follows(const Tensor& tensor) const = 0;
  // An operation reads the trainable variable of `handle`.
  virtual void SeeVariable(const Tensor& /*handle*/) {}
  // Some output carries a derivative.
  virtual void Hear(const Operation& operation) = 0;

 private:
  friend class Listeners;
  friend class Pause;

  Kind kind_;
  int pauses_ = 0;
  std::shared_ptr<Listeners> stack_;
};

// While it lives, the listeners that were added to it hear nothing.
class Pause {
 public:
  Pause() = default;
  ~Pause();
  Pause(const Pause&) = delete;
  Pause& operator=(const Pause&) = delete;

  void Add(Listener& listener);

 private:
  absl::InlinedVector<std::shared_ptr<Listener>, 2> paused_;
};

class Listeners final : public Recorder {
 public:
  // Those of the current Context; null if it never had any.
  static Listeners* Current();

  // From the first that was started to the last.
  const std::vector<Listener*>& all() const { return all_; }

  bool Follows(absl::Span<const Tensor> inputs) const override;
  void Record(const OpDef& op, absl::Span<const Tensor> inputs, const Attrs& attrs, absl::Span<const Tensor> outputs,
              const std::source_location& location) override;
  absl::Status RecordWrite(const OpDef& op, absl::Span<const Tensor> inputs, const Attrs& attrs,
                           absl::FunctionRef<absl::Status()> write) override;
  Tensors CallTraced(absl::FunctionRef<Tensors(const Tensors&)> function, const Tensors& arguments) override;

  // Tells all of the trainable variables among `inputs`.
  void ShowVariables(absl::Span<const Tensor> inputs);
  // Tapes hear first, so that they know the results by the time that accumulators compute tangents from them.
  void Tell(const Operation& for_tapes, const Operation& for_accumulators);

 private:
  friend class Listener;
  friend class Pause;

  void Refresh();

  std::vector<Listener*> all_;
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_EAGER_LISTENERS_H_
