#include "loopgrad/code_by_shape.h"

#include <algorithm>

#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/specialize.h"

namespace loopgrad::internal {
namespace {

// A loop on so few numbers is several times faster with them in registers, which takes code for their number.
constexpr int64_t kMaxRegisterState = 16;

// Code for one size gains at most microseconds a call, which repays compiling only after about so many.
constexpr int64_t kRepeatsForOwnCode = 10'000;

std::vector<int64_t> KeyOf(const CodeByShape::Request& request, bool is_general) {
  std::vector<int64_t> key;
  key.reserve(request.key.size() + 8 * request.arguments.size() + 2);
  key = {std::ssize(request.key), is_general ? 1 : 0};
  key.insert(key.end(), request.key.begin(), request.key.end());
  return key;
}

std::vector<int64_t> SpecializedKeyOf(const CodeByShape::Request& request) {
  std::vector<int64_t> key = KeyOf(request, /*is_general=*/false);
  for (const Type& type : request.arguments) {
    for (Dim size : type.dims()) key.push_back(size.value());
  }
  return key;
}

// Whether the failure is the run's, and says nothing of the function.
bool IsPassing(const absl::Status& status) {
  return absl::IsCancelled(status) || absl::IsDeadlineExceeded(status) || absl::IsResourceExhausted(status);
}

class AnyShapes : public Executable {
 public:
  AnyShapes(const SessionOptions& options, Function function, std::shared_ptr<ScratchPool> pool, ChargeBytes charge)
      : options_(options),
        function_(std::move(function)),
        code_(std::move(pool), std::move(charge), function_->argument_types()) {}

  absl::StatusOr<std::vector<Value>> Run(std::vector<Value> arguments, RunContext& context) const override {
    std::vector<Type> types = function_->argument_types();
    std::vector<int64_t> ranks;
    for (size_t i = 0; i < types.size(); ++i) {
      if (types[i].is_tensor()) types[i] = Type::Tensor(types[i].dtype(), ToDims(arguments[i].array().sizes()));
      ranks.push_back(types[i].rank());
    }
    const auto typed_for = [&](absl::Span<const Type> given) -> absl::StatusOr<Function> {
      const Context unrecorded(nullptr);
      LG_ASSIGN_OR_RETURN(const Specialized specialized, Specialize(function_, given));
      return specialized.function;
    };
    // Nothing cancels a call, so only a timeout can interrupt it.
    RunContext* waiting = options_.timeout == absl::InfiniteDuration() ? nullptr : &context;
    LG_ASSIGN_OR_RETURN(const auto compiled, code_.Find({ranks, options_, typed_for, types, waiting}));
    return compiled->executable->Run(std::move(arguments), context);
  }

 private:
  SessionOptions options_;
  Function function_;
  mutable CodeByShape code_;
};

}  // namespace

bool CodeByShape::Code::Serves(const Sizes& sizes) const {
  const auto fits_in_registers = [&](Dim count) { return count.At(sizes) <= kMaxRegisterState; };
  if (!loop_state.empty() && std::ranges::all_of(loop_state, fits_in_registers)) return false;
  const auto is_in_range = [&](const SizeSource& source) { return sizes[source.size.index] >= source.size.least; };
  return executable != nullptr && std::ranges::all_of(sources, is_in_range);
}

std::optional<SizePattern::General> CodeByShape::Note(const Request& request, std::vector<int64_t> key) {
  const std::lock_guard lock(mutex_);
  auto found = histories_.find(request.key);
  if (found == histories_.end()) found = histories_.emplace(request.key, History{{request.arguments, declared_}}).first;
  History& history = found->second;
  history.repeats = key == history.last_key ? history.repeats + 1 : 0;
  history.last_key = std::move(key);
  // Compiling could make a run miss a timeout that those before it met.
  const bool has_stayed = history.repeats >= kRepeatsForOwnCode && request.options.timeout == absl::InfiniteDuration();
  return has_stayed ? std::nullopt : history.pattern.Note(request.arguments);
}

absl::StatusOr<CodeByShape::Code> CodeByShape::Compile(const Request& request, const Function& function,
                                                       const ChargeBytes& charge) const {
  const Context unrecorded(nullptr);
  const auto charge_both = [charge, outer = charge_](int64_t bytes) {
    charge(bytes);
    if (outer) outer(bytes);
  };
  LG_ASSIGN_OR_RETURN(Compiled compiled, CompileFor(request.options, function, pool_, charge_both, request.run));
  return Code{std::move(compiled)};
}

absl::StatusOr<CodeByShape::Code> CodeByShape::CompileGeneral(const Request& request, absl::Span<const Type> arguments,
                                                              const ChargeBytes& charge) const {
  LG_ASSIGN_OR_RETURN(const Function general, Generalize(request.typed_for, arguments));
  LG_ASSIGN_OR_RETURN(Code code, Compile(request, general, charge));
  const auto is_cliff = [](const KernelCall& call) { return call.in_loop && call.lacks_static_sizes; };
  if (std::ranges::any_of(code.executable->fallbacks(), is_cliff)) return Code();
  code.sources = SizeSourcesOf(*general);
  code.loop_state = SizesOfLoopState(*general);
  return code;
}

CodeByShape::Result CodeByShape::Find(const Request& request) {
  std::vector<int64_t> own_key = SpecializedKeyOf(request);
  if (std::shared_ptr<const Code> known = cache_->Find(own_key)) return known;
  const std::optional<SizePattern::General> general =
      MayRunNatively(request.options) ? Note(request, std::move(own_key)) : std::nullopt;
  if (!general) return FindSpecialized(request);
  const auto compile = [&](const ChargeBytes& charge) -> Cache::Result {
    absl::StatusOr<Code> code = CompileGeneral(request, general->WithFormulas(request.arguments), charge);
    if (IsPassing(code.status())) return code.status();
    return std::make_shared<const Code>(std::move(code).value_or(Code()));
  };
  std::vector<int64_t> key = KeyOf(request, /*is_general=*/true);
  general->AppendKey(key);
  LG_ASSIGN_OR_RETURN(const auto code, cache_->FindOrCompile(key, compile, request.run));
  return code->Serves(general->sizes) ? Result(code) : FindSpecialized(request);
}

CodeByShape::Result CodeByShape::FindSpecialized(const Request& request) {
  const auto compile = [&](const ChargeBytes& charge) -> Cache::Result {
    LG_ASSIGN_OR_RETURN(const Function function, request.typed_for(request.arguments));
    LG_ASSIGN_OR_RETURN(Code code, Compile(request, function, charge));
    return std::make_shared<const Code>(std::move(code));
  };
  return cache_->FindOrCompile(SpecializedKeyOf(request), compile, request.run);
}

std::unique_ptr<Executable> ForAnyShapes(const SessionOptions& options, Function function,
                                         std::shared_ptr<ScratchPool> pool, ChargeBytes charge) {
  return std::make_unique<AnyShapes>(options, std::move(function), std::move(pool), std::move(charge));
}

}  // namespace loopgrad::internal
