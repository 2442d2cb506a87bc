// Any text is refused, or gives an array that prints as a literal of the same array.

#include "loopgrad/formats/literal.h"

#include "tests/fuzz/target.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  namespace lg = loopgrad;
  for (const lg::DType dtype : {lg::kFloat32, lg::kFloat64, lg::kInt32, lg::kInt64, lg::kBool}) {
    const auto array = lg::internal::ParseLiteral(lg::fuzz::AsText(data, size), dtype);
    if (!array.ok()) continue;
    const std::string printed = array->ToString(array->size());
    const auto again = lg::internal::ParseLiteral(printed, dtype);
    lg::fuzz::Require(again.ok() && again->ToString(array->size()) == printed, "it reads back", again.status());
  }
  return 0;
}
