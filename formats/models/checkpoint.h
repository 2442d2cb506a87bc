// TensorFlow's checkpoints: an index, which is a LevelDB table, and files of data beside it.

#ifndef LOOPGRAD_FORMATS_MODELS_CHECKPOINT_H_
#define LOOPGRAD_FORMATS_MODELS_CHECKPOINT_H_

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "loopgrad/proto/model.pb.h"

namespace loopgrad::internal {

// Errors name the file. No name from inside one becomes part of a path.
class Checkpoint {
 public:
  // Reads and checks "<prefix>.index".
  static absl::StatusOr<Checkpoint> Open(const std::string& prefix);

  // The tensor under `key`, once its checksum is right. Its dtype must be dense.
  absl::StatusOr<proto::TensorProto> Read(const std::string& key) const;

 private:
  std::string prefix_;
  proto::BundleHeaderProto header_;
  std::map<std::string, proto::BundleEntryProto> entries_;
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_FORMATS_MODELS_CHECKPOINT_H_
