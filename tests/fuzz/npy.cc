// Any bytes are refused, or give an array that is written and read back unchanged.

#include "loopgrad/formats/npy.h"

#include "tests/fuzz/target.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  namespace lg = loopgrad;
  for (const lg::DType dtype :
       {lg::internal::kNoDType, lg::kFloat32, lg::kFloat64, lg::kInt32, lg::kInt64, lg::kBool}) {
    const auto array = lg::internal::DecodeNpy(lg::fuzz::AsText(data, size), dtype);
    if (!array.ok()) continue;
    const auto again = lg::internal::DecodeNpy(lg::internal::EncodeNpy(*array));
    lg::fuzz::Require(again.ok() && *again == *array, "it reads back", again.status());
  }
  return 0;
}
