#include "loopgrad/graph/signature.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "loopgrad/graph/errors.h"

namespace loopgrad::internal {
namespace {

using Argument = Signature::Argument;
using Range = Signature::Range;

// An op has at most this many outputs, however large its attributes.
constexpr int64_t kMaxOutputs = 1 << 20;
// The number of uint64.
constexpr int kLastNamedDType = 23;

[[noreturn]] void Malformed(const std::string& text) {
  std::fprintf(stderr, "loopgrad: malformed op signature near '%s'\n", text.c_str());
  std::abort();
}

// The trimmed text on each side of the first `separator`.
std::pair<std::string, std::string> SplitOnce(const std::string& text, const char* separator) {
  std::pair<std::string, std::string> parts = absl::StrSplit(text, absl::MaxSplits(separator, 1));
  absl::StripAsciiWhitespace(&parts.first);
  absl::StripAsciiWhitespace(&parts.second);
  return parts;
}

std::vector<std::string> SplitItems(const std::string& text) {
  return absl::StrSplit(text, ',', absl::SkipWhitespace());
}

DType DTypeNamed(const std::string& name) {
  for (int number = 1; number <= kLastNamedDType; ++number) {
    if (const auto dtype = static_cast<DType>(number); ToString(dtype) == name) return dtype;
  }
  return kNoDType;
}

Argument ParseArgument(const std::string& text) {
  auto [name, type] = SplitOnce(text, ":");
  if (type.empty()) Malformed(text);
  Argument argument{.name = name, .admits = IsDense};
  if (type.starts_with("list(")) {
    argument.is_list = true;
    type = type.substr(5, type.size() - 6);
  } else if (const size_t star = type.find('*'); star != std::string::npos) {
    argument.count_attr = type.substr(0, star);
    type.erase(0, star + 1);
  }
  argument.dtype = DTypeNamed(type);
  if (argument.dtype == kNoDType) argument.type_attr = type;
  return argument;
}

auto ParseConstraint(const std::string& name) -> bool (*)(DType) {
  if (name == "float") return IsFloat;
  if (name == "integer") return IsInteger;
  if (name == "numeric") return IsNumeric;
  if (name == "complex") return IsComplex;
  if (name == "dense") return IsDense;
  if (name == "any") return [](DType) { return true; };
  Malformed(name);
}

Attr ParseDefault(const std::string& kind, const std::string& text) {
  if (kind == "bool") return text == "true";
  if (kind == "int") return int64_t{std::strtoll(text.c_str(), nullptr, 10)};
  if (kind == "float") {
    float value = 0;
    return absl::SimpleAtof(text, &value) ? value : 0.0F;
  }
  if (kind == "string") return text == "''" ? "" : absl::StrReplaceAll(text, {{"\\n", "\n"}});
  if (kind == "type") return DTypeNamed(text);
  if (kind == "shape") return Shape::UnknownRank();
  if (kind == "tensor") return Array();
  if (kind == "func") return Function();
  if (kind == "list(type)") return std::vector<DType>();
  if (kind == "list(shape)") return std::vector<Shape>();
  if (kind == "list(func)") return std::vector<Function>();
  if (kind != "list(int)") Malformed(kind);
  std::vector<int64_t> values;
  const std::vector<std::string> items = absl::StrSplit(text, absl::ByAnyChar("[ ]"), absl::SkipEmpty());
  for (const std::string& item : items) values.push_back(std::strtoll(item.c_str(), nullptr, 10));
  return values;
}

// The length of each variadic argument, if `arguments` stand for `count` tensors; negative if they cannot.
int VariadicLength(const std::vector<Argument>& arguments, int count) {
  const int fixed = static_cast<int>(std::ranges::count(arguments, false, &Argument::is_variadic));
  const int variadic = static_cast<int>(arguments.size()) - fixed;
  if (variadic == 0) return count == fixed ? 0 : -1;
  return (count - fixed) % variadic == 0 ? (count - fixed) / variadic : -1;
}

template <typename F>
void ForEachRange(const std::vector<Argument>& arguments, int count, F visit) {
  const int variadic = VariadicLength(arguments, count);
  int start = 0;
  for (const Argument& argument : arguments) {
    const int length = argument.is_variadic() ? variadic : 1;
    if (length < 0 || start + length > count) return;
    visit(argument, Range{start, length});
    start += length;
  }
}

// Calls visit(name, value) for each type and count that `dtypes` give to `arguments`.
template <typename F>
void ForEachImplied(const std::vector<Argument>& arguments, absl::Span<const DType> dtypes, F visit) {
  ForEachRange(arguments, static_cast<int>(dtypes.size()), [&](const Argument& argument, Range range) {
    const absl::Span<const DType> own = dtypes.subspan(range.start, range.count);
    if (!argument.count_attr.empty()) visit(argument.count_attr, Attr(int64_t{range.count}));
    if (argument.type_attr.empty() || std::ranges::count(own, kNoDType) > 0) return;
    if (argument.is_list) {
      visit(argument.type_attr, Attr(std::vector<DType>(own.begin(), own.end())));
    } else if (!own.empty()) {
      visit(argument.type_attr, Attr(own[0]));
    }
  });
}

std::string Describe(const Attr& implied) {
  if (const auto* dtype = std::get_if<DType>(&implied)) return ToString(*dtype);
  if (const auto* count = std::get_if<int64_t>(&implied)) return Text(*count);
  const auto* dtypes = std::get_if<std::vector<DType>>(&implied);
  if (dtypes == nullptr) return "of another kind";
  std::string text;
  for (DType dtype : *dtypes) text += Text(text.empty() ? "" : ", ", dtype);
  return Text("[", text, "]");
}

const char* DescribeConstraint(bool (*admits)(DType)) {
  if (admits(kBool)) return "a tensor of floats, integers or bools";
  if (admits(kComplex64)) return "complex64 or complex128";
  if (!admits(kInt32)) return "float32 or float64";
  return admits(kFloat32) ? "a tensor of floats or integers" : "int32 or int64";
}

}  // namespace

Signature::Signature(const char* text) {
  const auto [arguments, declarations] = SplitOnce(text, ";");
  const auto [inputs, outputs] = SplitOnce(arguments, "->");
  for (const std::string& item : SplitItems(inputs)) inputs_.push_back(ParseArgument(item));
  for (const std::string& item : SplitItems(outputs)) outputs_.push_back(ParseArgument(item));
  for (const std::string& item : SplitItems(declarations)) {
    if (const auto [variable, constraint] = SplitOnce(item, " in "); !constraint.empty()) {
      for (Argument& input : inputs_) {
        if (input.type_attr == variable) input.admits = ParseConstraint(constraint);
      }
      continue;
    }
    const auto [name, rest] = SplitOnce(item, ":");
    const auto [kind, initial] = SplitOnce(rest, "=");
    attributes_.push_back({name, kind, ParseDefault(kind, initial), !initial.empty()});
  }
}

const Signature::Attribute* Signature::FindAttribute(std::string_view name) const {
  const auto found = std::ranges::find(attributes_, name, &Attribute::name);
  return found == attributes_.end() ? nullptr : &*found;
}

const Argument* Signature::InputAt(int index, int count) const {
  const Argument* found = nullptr;
  ForEachRange(inputs_, count, [&](const Argument& argument, Range range) {
    if (index >= range.start && index < range.start + range.count) found = &argument;
  });
  return VariadicLength(inputs_, count) < 0 ? nullptr : found;
}

std::vector<Range> Signature::OutputRanges(int count) const {
  std::vector<Range> ranges;
  ForEachRange(outputs_, count, [&](const Argument&, Range range) { ranges.push_back(range); });
  return ranges;
}

absl::Status Signature::CheckInputs(absl::Span<const DType> inputs) const {
  const int count = static_cast<int>(inputs.size());
  const int variadic = VariadicLength(inputs_, count);
  const bool counted = std::ranges::any_of(inputs_, [](const Argument& input) { return !input.count_attr.empty(); });
  if (variadic < 0 && std::ranges::count_if(inputs_, &Argument::is_variadic) > 1) {
    return InvalidArgument("takes lists of one length, but has ", count, " inputs");
  }
  if (variadic < (counted ? 1 : 0)) {
    const auto lists = std::ranges::count(inputs_, true, &Argument::is_list);
    return InvalidArgument("takes ", counted || lists > 0 ? "at least " : "", std::ssize(inputs_) - lists,
                           " inputs, but has ", count);
  }
  absl::Status status;
  absl::InlinedVector<std::pair<const std::string*, DType>, 4> bound;
  ForEachRange(inputs_, count, [&](const Argument& argument, Range range) {
    for (DType dtype : inputs.subspan(range.start, range.count)) {
      if (dtype == kNoDType || !status.ok()) continue;
      if (argument.type_attr.empty() ? dtype != argument.dtype : !argument.Takes(dtype)) {
        const std::string wanted =
            argument.type_attr.empty() ? ToString(argument.dtype) : DescribeConstraint(argument.admits);
        status = InvalidArgument("input '", argument.name, "' must be ", wanted, ", but is ", dtype);
      } else if (!argument.type_attr.empty() && !argument.is_list) {
        auto* const same = std::ranges::find_if(bound, [&](const auto& b) { return *b.first == argument.type_attr; });
        if (same == bound.end()) {
          bound.emplace_back(&argument.type_attr, dtype);
        } else if (same->second != dtype) {
          status = InvalidArgument("mixes ", same->second, " and ", dtype, "; tensors never promote, so cast one");
        }
      }
    }
  });
  return status;
}

absl::Status Signature::Bind(absl::Span<const DType> inputs, Attrs& attrs) const {
  LG_RETURN_IF_ERROR(CheckInputs(inputs));
  if (attrs.empty() && attributes_.empty()) return absl::OkStatus();
  absl::Status status;
  ForEachImplied(inputs_, inputs, [&](const std::string& name, Attr implied) {
    if (const Attr* given = attrs.Find(name); given && *given != implied) {
      status.Update(InvalidArgument("attribute '", name, "' is ", Describe(*given), ", but the inputs make it ",
                                    Describe(implied)));
    } else if (FindAttribute(name)) {
      attrs.Set(name, std::move(implied));
    } else {
      attrs.Erase(name);
    }
  });
  LG_RETURN_IF_ERROR(status);
  for (const Attribute& attribute : attributes_) {
    const Attr* given = attrs.Find(attribute.name);
    if (given == nullptr) {
      if (!attribute.has_default) return InvalidArgument("has no attribute '", attribute.name, "'");
      attrs.Set(attribute.name, attribute.prototype);
      continue;
    }
    // A scalar string tensor is a string, and a tensor of any other foreign dtype stays serialized.
    const bool foreign_tensor = attribute.kind == "tensor" && (std::holds_alternative<std::string>(*given) ||
                                                               std::holds_alternative<RawAttr>(*given));
    if (given->index() != attribute.prototype.index() && !foreign_tensor) {
      return InvalidArgument("attribute '", attribute.name, "' must be of kind ", attribute.kind);
    }
  }
  return absl::OkStatus();
}

Attrs Signature::ImpliedAttrs(absl::Span<const DType> inputs, absl::Span<const DType> outputs) const {
  Attrs attrs;
  const auto set = [&](const std::string& name, Attr implied) { attrs.Set(name, std::move(implied)); };
  ForEachImplied(outputs_, outputs, set);
  ForEachImplied(inputs_, inputs, set);
  return attrs;
}

absl::StatusOr<std::vector<DType>> Signature::OutputDTypes(absl::Span<const DType> inputs, const Attrs& attrs) const {
  Attrs known = attrs;
  ForEachImplied(inputs_, inputs, [&](const std::string& name, Attr implied) { known.Set(name, std::move(implied)); });
  std::vector<DType> dtypes;
  for (const Argument& output : outputs_) {
    if (output.is_list) {
      const auto* listed = known.FindAs<std::vector<DType>>(output.type_attr);
      if (listed == nullptr) return InvalidArgument("has no attribute '", output.type_attr, "'");
      dtypes.insert(dtypes.end(), listed->begin(), listed->end());
      continue;
    }
    const auto* count = known.FindAs<int64_t>(output.count_attr);
    if (output.is_variadic() && (count == nullptr || *count < 0 || *count > kMaxOutputs)) {
      return InvalidArgument("attribute '", output.count_attr, "' must be a count of at most ", kMaxOutputs);
    }
    const auto* dtype = known.FindAs<DType>(output.type_attr);
    dtypes.insert(dtypes.end(), output.is_variadic() ? *count : 1, dtype ? *dtype : output.dtype);
  }
  return dtypes;
}

}  // namespace loopgrad::internal
