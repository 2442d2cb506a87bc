// NumPy's .npz format: a zip archive of .npy files.

#ifndef LOOPGRAD_FORMATS_NPZ_H_
#define LOOPGRAD_FORMATS_NPZ_H_

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "loopgrad/graph/array.h"

namespace loopgrad::internal {

// Errors name the path.
class NpzArchive {
 public:
  static absl::StatusOr<NpzArchive> Open(const std::string& path);

  // The names of its arrays, in the archive's order.
  const std::vector<std::string>& keys() const { return keys_; }
  // As DecodeNpy.
  absl::StatusOr<Array> Read(const std::string& key, DType dtype) const;

 private:
  struct Zip;

  std::string path_;
  std::shared_ptr<Zip> zip_;
  std::vector<std::string> keys_;
};

// Stored without compression. Equal arrays give equal bytes.
absl::StatusOr<std::string> EncodeNpz(const std::map<std::string, Array>& arrays);

// Writes that, whole or not at all.
absl::Status WriteNpzFile(const std::map<std::string, Array>& arrays, const std::string& path);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_FORMATS_NPZ_H_
