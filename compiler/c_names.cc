#include "loopgrad/compiler/c_names.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>

#include <algorithm>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "loopgrad/graph/errors.h"

namespace loopgrad::internal::native {
namespace {

// Of C and C++, with what the generated header and the compilers define.
constexpr const char* kKeywords =
    " alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class compl"
    " concept const const_cast consteval constexpr constinit continue co_await co_return co_yield decltype default"
    " delete do double dynamic_cast else enum explicit export extern false float for friend goto if inline int long"
    " mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register"
    " reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast struct switch"
    " template this thread_local throw true try typedef typeid typename typeof typeof_unqual union unsigned using"
    " virtual void volatile wchar_t while xor xor_eq linux unix std"
    " int8_t int16_t int32_t int64_t intmax_t intptr_t uint8_t uint16_t uint32_t uint64_t uintmax_t uintptr_t ";

// What the linker and the static part of the C library define, or expect of the program.
constexpr const char* kLinkerNames =
    " main _start _init _fini _end _edata _etext data_start atexit at_quick_exit pthread_atfork ";

bool IsAmong(const std::string& name, const char* words) { return absl::StrContains(words, Text(" ", name, " ")); }

bool IsReservedForCompilers(std::string_view name) {
  return name.size() > 1 && name[0] == '_' && (name[1] == '_' || absl::ascii_isupper(name[1]));
}

bool IsInCLibrary(const std::string& name) {
  // A search of the maths library goes on into the C library, which that needs.
  static void* const kLibrary = dlopen(LIBM_SO, RTLD_LAZY);
  return dlsym(kLibrary != nullptr ? kLibrary : RTLD_DEFAULT, name.c_str()) != nullptr;
}

bool IsInRuntimeLibrary(std::string_view name) {
  constexpr std::string_view kPrefix = "Loopgrad";
  return name.size() > kPrefix.size() && name.starts_with(kPrefix) && absl::ascii_isupper(name[kPrefix.size()]);
}

// Empty if there is none.
std::string_view ObjectionTo(const std::string& name) {
  if (name.empty() || absl::ascii_isdigit(name[0]) || !std::ranges::all_of(name, IsIdentifierCharacter)) {
    return "it is not an identifier";
  }
  if (IsAmong(name, kKeywords) || IsAmong(name, kLinkerNames) || IsReservedForCompilers(name)) {
    return "C or C++ reserves it";
  }
  if (IsInCLibrary(name)) return "it would shadow the C library's";
  return IsInRuntimeLibrary(name) ? "loopgrad's runtime library reserves it" : "";
}

}  // namespace

bool IsIdentifierCharacter(char c) { return absl::ascii_isalnum(c) || c == '_'; }

absl::Status CheckFunctionName(const std::string& name) {
  const std::string_view objection = ObjectionTo(name);
  if (objection.empty()) return absl::OkStatus();
  return InvalidArgument(Quoted(name), " cannot be the name of a C function: ", objection,
                         "; choose another with --name");
}

}  // namespace loopgrad::internal::native
