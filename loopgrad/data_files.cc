#include "loopgrad/data_files.h"

#include <utility>

#include "loopgrad/formats/csv.h"
#include "loopgrad/formats/file.h"
#include "loopgrad/formats/npy.h"
#include "loopgrad/formats/npz.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/out_of_memory.h"
#include "loopgrad/graph/tensor_state.h"

namespace loopgrad {

using namespace internal;  // NOLINT(google-build-using-namespace)

namespace {

absl::StatusOr<Array> ToWrite(const Tensor& tensor, const std::string& path) {
  LG_RETURN_IF_ERROR(tensor.status());
  const Value* value = ValueOf(tensor);
  if (value != nullptr && value->is_array()) return value->array();
  return InvalidArgument("cannot write ", Quoted(path), ": ", tensor, " is not a computed tensor of numbers or bools");
}

}  // namespace

absl::StatusOr<Tensor> ReadNpy(const std::string& path, std::optional<DType> dtype) {
  return CatchOutOfMemory([&]() -> absl::StatusOr<Tensor> {
    LG_ASSIGN_OR_RETURN(Array array, ReadNpyFile(path, dtype.value_or(kNoDType)));
    return EagerTensor(std::move(array));
  });
}

absl::Status WriteNpy(const Tensor& tensor, const std::string& path) {
  LG_ASSIGN_OR_RETURN(const Array array, ToWrite(tensor, path));
  return CatchOutOfMemory([&] { return WriteFiles({NpyFile(path, array)}); });
}

absl::StatusOr<std::map<std::string, Tensor>> ReadNpz(const std::string& path) {
  return CatchOutOfMemory([&]() -> absl::StatusOr<std::map<std::string, Tensor>> {
    LG_ASSIGN_OR_RETURN(const NpzArchive archive, NpzArchive::Open(path));
    std::map<std::string, Tensor> tensors;
    for (const std::string& key : archive.keys()) {
      LG_ASSIGN_OR_RETURN(Array array, archive.Read(key, kOwnDType));
      tensors[key] = EagerTensor(std::move(array));
    }
    return tensors;
  });
}

absl::Status WriteNpz(const std::map<std::string, Tensor>& tensors, const std::string& path) {
  return CatchOutOfMemory([&]() -> absl::Status {
    std::map<std::string, Array> arrays;
    for (const auto& [key, tensor] : tensors) {
      LG_ASSIGN_OR_RETURN(arrays[key], ToWrite(tensor, path));
    }
    return WriteNpzFile(arrays, path);
  });
}

absl::StatusOr<Tensor> ReadCsv(const std::string& path, const std::vector<std::string>& columns, DType dtype) {
  return CatchOutOfMemory([&]() -> absl::StatusOr<Tensor> {
    LG_ASSIGN_OR_RETURN(const Array table, ReadCsvFile(path, columns, dtype));
    return EagerTensor(columns.size() == 1 ? table.Reshaped({table.size()}) : table);
  });
}

}  // namespace loopgrad
