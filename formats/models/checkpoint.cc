#include "loopgrad/formats/models/checkpoint.h"

#include <google/protobuf/io/coded_stream.h>
#include <isa-l/crc.h>
#include <leveldb/env.h>
#include <leveldb/iterator.h>
#include <leveldb/options.h>
#include <leveldb/table.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <memory>
#include <string>
#include <string_view>

#include "absl/strings/str_format.h"
#include "loopgrad/formats/attr_value.h"
#include "loopgrad/formats/file.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"

namespace loopgrad::internal {
namespace {

// LevelDB and TensorFlow both store a checksum rotated and offset, so that one of bytes that hold it says something
// too.
uint32_t MaskedChecksum(std::string& bytes) {
  constexpr size_t kLongestStep = 1 << 30;  // The library counts in an int.
  uint32_t sum = ~uint32_t{0};
  for (size_t done = 0; done < bytes.size(); done += kLongestStep) {
    sum = crc32_iscsi(reinterpret_cast<unsigned char*>(bytes.data() + done),
                      static_cast<int>(std::min(bytes.size() - done, kLongestStep)), sum);
  }
  return std::rotr(~sum, 15) + 0xA282EAD8;
}

absl::StatusOr<uintmax_t> SizeOfFile(const std::string& path) {
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);
  if (error) return absl::ErrnoToStatus(error.value(), Text("cannot read ", Quoted(path)));
  return size;
}

absl::Status Damaged(const std::string& path, std::string_view how) {
  return absl::DataLossError(Text(Quoted(path), " is damaged: ", Printable(how)));
}

// The index as LevelDB reads it. A damaged one may ask for bytes that it does not have.
class IndexInMemory : public leveldb::RandomAccessFile {
 public:
  explicit IndexInMemory(std::string_view bytes) : bytes_(bytes) {}

  leveldb::Status Read(uint64_t offset, size_t count, leveldb::Slice* result, char* scratch) const override {
    constexpr size_t kBlockTrailerBytes = 5;
    if (offset > bytes_.size() || count > bytes_.size() - offset || count < kBlockTrailerBytes)
      return leveldb::Status::Corruption("a block lies outside it");
    *result = {scratch, bytes_.copy(scratch, count, offset)};
    return leveldb::Status::OK();
  }

 private:
  std::string_view bytes_;
};

// LevelDB allocates a block before it reads it, by a size in the footer, which has no checksum.
bool HasPlausibleFooter(std::string_view index) {
  constexpr size_t kFooterBytes = 48;
  if (index.size() < kFooterBytes) return false;
  google::protobuf::io::CodedInputStream footer(
      reinterpret_cast<const uint8_t*>(index.data() + index.size() - kFooterBytes), kFooterBytes);
  for (int i = 0; i < 4; ++i) {
    if (uint64_t place = 0; !footer.ReadVarint64(&place) || place > index.size()) return false;
  }
  return true;
}

absl::StatusOr<std::string> ReadBytes(const std::string& path, const proto::BundleEntryProto& entry) {
  LG_ASSIGN_OR_RETURN(const uintmax_t size, SizeOfFile(path));
  if (entry.offset() < 0 || static_cast<uintmax_t>(entry.offset()) + entry.size() > size)
    return Damaged(path, "it is cut short");
  std::string bytes(entry.size(), '\0');
  std::ifstream file(path, std::ios::binary);
  if (!file.seekg(entry.offset()).read(bytes.data(), entry.size()))
    return absl::ErrnoToStatus(errno, Text("cannot read ", Quoted(path)));
  if (MaskedChecksum(bytes) != entry.crc32c()) return Damaged(path, "a checksum does not match");
  return bytes;
}

}  // namespace

absl::StatusOr<Checkpoint> Checkpoint::Open(const std::string& prefix) {
  const std::string path = prefix + ".index";
  LG_RETURN_IF_ERROR(SizeOfFile(path).status());
  LG_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path));
  if (!HasPlausibleFooter(bytes)) return Damaged(path, "it is cut short, or is not a checkpoint's index");
  IndexInMemory file(bytes);
  leveldb::Options options;
  options.paranoid_checks = true;
  leveldb::Table* opened = nullptr;
  if (const leveldb::Status status = leveldb::Table::Open(options, &file, bytes.size(), &opened); !status.ok())
    return Damaged(path, status.ToString());
  const std::unique_ptr<leveldb::Table> table(opened);
  leveldb::ReadOptions checked;
  checked.verify_checksums = true;
  const std::unique_ptr<leveldb::Iterator> row(table->NewIterator(checked));
  Checkpoint checkpoint;
  checkpoint.prefix_ = prefix;
  const google::protobuf::LogSilencer silencer;
  for (row->SeekToFirst(); row->Valid(); row->Next()) {
    const std::string value = row->value().ToString();
    const bool parses = row->key().empty() ? checkpoint.header_.ParseFromString(value)
                                           : checkpoint.entries_[row->key().ToString()].ParseFromString(value);
    if (!parses) return Damaged(path, "an entry cannot be parsed");
  }
  if (!row->status().ok()) return Damaged(path, row->status().ToString());
  if (checkpoint.header_.num_shards() < 1) return Damaged(path, "it has no header");
  if (checkpoint.header_.endianness() != 0)
    return Unimplemented(Quoted(path), " is big-endian, which is not supported");
  return checkpoint;
}

absl::StatusOr<proto::TensorProto> Checkpoint::Read(const std::string& key) const {
  const std::string index = prefix_ + ".index";
  const auto found = entries_.find(key);
  if (found == entries_.end())
    return absl::NotFoundError(
        Text(Quoted(index), " has no tensor ", Quoted(key), ", so it is partial or of another model"));
  const proto::BundleEntryProto& entry = found->second;
  if (!entry.slices().empty())
    return Unimplemented(Quoted(index), " has it in slices, which is not supported; save it without partitioning");
  const DType dtype = FromProto(entry.dtype());
  if (!IsDense(dtype)) return Unimplemented(Quoted(index), " has it as ", dtype, ", which is not supported");
  const absl::StatusOr<Shape> shape = FromProto(entry.shape());
  const absl::StatusOr<int64_t> count =
      shape.ok() && shape->is_static() ? CountElements(shape->dims()) : InvalidArgument("");
  if (!count.ok() || entry.size() != *count * static_cast<int64_t>(SizeOf(dtype)) || entry.shard_id() < 0 ||
      entry.shard_id() >= header_.num_shards()) {
    return Damaged(index, "an entry contradicts itself");
  }
  proto::TensorProto tensor;
  tensor.set_dtype(entry.dtype());
  *tensor.mutable_tensor_shape() = entry.shape();
  LG_ASSIGN_OR_RETURN(
      *tensor.mutable_tensor_content(),
      ReadBytes(absl::StrFormat("%s.data-%05d-of-%05d", prefix_, entry.shard_id(), header_.num_shards()), entry));
  return tensor;
}

}  // namespace loopgrad::internal
