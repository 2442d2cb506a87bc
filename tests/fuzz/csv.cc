// Any bytes are refused, or give a table that is read back unchanged from its own text.

#include "loopgrad/formats/csv.h"

#include "loopgrad/graph/errors.h"
#include "tests/fuzz/target.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  namespace lg = loopgrad;
  lg::internal::DecodeCsv(lg::fuzz::AsText(data, size), {"flow"}, lg::kFloat32).IgnoreError();
  const auto table = lg::internal::DecodeCsv(lg::fuzz::AsText(data, size), {}, lg::kInt64);
  if (!table.ok()) return 0;
  std::string text;
  for (int64_t i = 0; i < table->size(); ++i)
    text += lg::internal::Text(table->IntAt(i), (i + 1) % table->dim(1) == 0 ? "\n" : ",");
  const auto again = lg::internal::DecodeCsv(text, {}, lg::kInt64);
  lg::fuzz::Require(again.ok() && *again == *table, "it reads back", again.status());
  return 0;
}
