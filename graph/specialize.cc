#include "loopgrad/graph/specialize.h"

#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/rewriter.h"

namespace loopgrad::internal {
namespace {

struct Remembered {
  Function original;  // Keeps the key's address taken.
  std::vector<Function> versions;
};

thread_local int cache_holders = 0;
thread_local absl::flat_hash_map<const FuncGraph*, Remembered>* cache = nullptr;

// From a function's own symbols to its caller's Dims.
using Renaming = absl::flat_hash_map<int64_t, Dim>;

std::vector<Dim> DimsIn(const Type& type) {
  std::vector<Dim> dims;
  type.MapDims([&](Dim dim) { return dims.emplace_back(dim); });
  return dims;
}

// The renaming that turns the arguments of `function` into `arguments`, if there is a one-to-one one.
std::optional<Renaming> Match(const FuncGraph& function, absl::Span<const Type> arguments) {
  Renaming renaming;
  absl::flat_hash_map<int64_t, int64_t> inverse;
  for (int i = 0; i < function.argument_count(); ++i) {
    const Type& own = function.type(function.argument(i));
    if (own.WithoutSymbols() != arguments[i].WithoutSymbols()) return std::nullopt;
    const std::vector<Dim> formal = DimsIn(own);
    const std::vector<Dim> actual = DimsIn(arguments[i]);
    if (formal.size() != actual.size()) return std::nullopt;
    for (size_t k = 0; k < formal.size(); ++k) {
      if (formal[k].is_symbol() != actual[k].is_symbol()) return std::nullopt;
      if (!formal[k].is_symbol()) continue;
      if (renaming.try_emplace(formal[k].symbol(), actual[k]).first->second != actual[k] ||
          inverse.try_emplace(actual[k].symbol(), formal[k].symbol()).first->second != formal[k].symbol()) {
        return std::nullopt;
      }
    }
  }
  return renaming;
}

// `given` are the arguments before their unknown sizes were given symbols.
Specialized InCallersTerms(const Function& function, const Renaming& renaming, absl::Span<const Type> given) {
  absl::flat_hash_map<int64_t, bool> callers;
  for (const Type& type : given) {
    for (Dim dim : DimsIn(type)) callers[dim.symbol()] = true;
  }
  Specialized specialized{.function = function};
  for (Port result : function->results()) {
    specialized.results.push_back(function->type(result).MapDims([&](Dim dim) {
      if (!dim.is_symbol()) return dim;
      const auto found = renaming.find(dim.symbol());
      return found != renaming.end() && callers.contains(found->second.symbol()) ? found->second : Dim();
    }));
  }
  return specialized;
}

}  // namespace

absl::StatusOr<Specialized> Specialize(const Function& function, absl::Span<const Type> arguments) {
  if (function->argument_count() != std::ssize(arguments)) {
    return InvalidArgument("the function ", Quoted(function->name()), " takes ", function->argument_count(),
                           " arguments, but is given ", arguments.size());
  }
  if (function->nesting() >= kMaxNesting) return InvalidArgument("bodies nest more than ", kMaxNesting, " deep");
  std::vector<Type> named;
  for (int i = 0; i < function->argument_count(); ++i) {
    const DType declared = function->type(function->argument(i)).dtype();
    if (arguments[i].dtype() != declared && arguments[i].dtype() != kNoDType) {
      return InvalidArgument("the function ", Quoted(function->name()), " takes ", declared, " as argument ", i,
                             ", but is given ", arguments[i]);
    }
    named.push_back((arguments[i].dtype() == declared ? arguments[i] : Type::Any(declared)).WithSymbols());
  }
  if (const auto renaming = Match(*function, named)) return InCallersTerms(function, *renaming, arguments);
  const SpecializationCache hold;
  for (const Function& version : (*cache)[function.get()].versions) {
    if (const auto renaming = Match(*version, named)) return InCallersTerms(version, *renaming, arguments);
  }
  LG_ASSIGN_OR_RETURN(const Function version, Rebuild(*function, CopyNode, {.argument_types = named}));
  Remembered& remembered = (*cache)[function.get()];
  remembered.original = function;
  remembered.versions.push_back(version);
  return InCallersTerms(version, *Match(*version, named), arguments);
}

SpecializationCache::SpecializationCache() {
  if (cache_holders++ == 0) cache = new absl::flat_hash_map<const FuncGraph*, Remembered>;
}

SpecializationCache::~SpecializationCache() {
  if (--cache_holders == 0) delete std::exchange(cache, nullptr);
}

}  // namespace loopgrad::internal
