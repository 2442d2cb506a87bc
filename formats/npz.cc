#include "loopgrad/formats/npz.h"

#include <zip.h>

#include <deque>
#include <map>
#include <memory>
#include <new>
#include <set>
#include <string>
#include <string_view>

#include "absl/cleanup/cleanup.h"
#include "loopgrad/formats/file.h"
#include "loopgrad/formats/npy.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/spelling.h"

namespace loopgrad::internal {
namespace {

constexpr std::string_view kExtension = ".npy";
// Deflate makes nothing smaller than this, so a larger size in the directory is false.
constexpr uint64_t kMaxCompression = 1032;

// An archive in memory, which must outlive it.
absl::StatusOr<zip_t*> OpenSource(zip_source_t* source, int flags) {
  if (source == nullptr) throw std::bad_alloc();
  zip_error_t error;
  zip_error_init(&error);
  const absl::Cleanup finish = [&] { zip_error_fini(&error); };
  if (zip_t* archive = zip_open_from_source(source, flags, &error)) return archive;
  zip_source_free(source);
  return InvalidArgument("it is not a whole .npz archive: ", zip_error_strerror(&error));
}

absl::StatusOr<std::string> ReadMember(zip_t* archive, const std::string& name, size_t archive_bytes) {
  zip_stat_t member;
  if (zip_stat(archive, name.c_str(), 0, &member) != 0) return InvalidArgument(zip_strerror(archive));
  if (member.comp_size > archive_bytes || member.size / kMaxCompression > member.comp_size)
    return InvalidArgument("it is damaged: its size is more than the archive can hold");
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(zip_fopen_index(archive, member.index, 0), zip_fclose);
  if (file == nullptr) return InvalidArgument(zip_strerror(archive));
  std::string bytes(member.size, '\0');
  // The checksum is checked by the read that finds the end.
  char beyond = 0;
  if (zip_fread(file.get(), bytes.data(), bytes.size()) == std::ssize(bytes) && zip_fread(file.get(), &beyond, 1) == 0)
    return bytes;
  return InvalidArgument("it is damaged: ", zip_file_strerror(file.get()));
}

absl::Status AddMember(zip_t* archive, const std::string& key, const std::string& bytes) {
  constexpr time_t kFixedTime = 315'619'200;  // Early in 1980, where the dates of zip begin.
  zip_source_t* source = zip_source_buffer(archive, bytes.data(), bytes.size(), 0);
  const zip_int64_t index =
      source ? zip_file_add(archive, Text(key, kExtension).c_str(), source, ZIP_FL_ENC_UTF_8) : -1;
  if (index < 0) zip_source_free(source);
  if (index >= 0 && zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) == 0 &&
      zip_file_set_mtime(archive, index, kFixedTime, 0) == 0)
    return absl::OkStatus();
  return InvalidArgument("cannot store ", Quoted(key), ": ", zip_strerror(archive));
}

// A program that unpacks the archive would take such a key for a path out of its folder.
absl::Status CheckKey(const std::string& key) {
  if (!key.starts_with('/') && Text("/", key).find("/../") == std::string::npos && key.find('\0') == std::string::npos)
    return absl::OkStatus();
  return InvalidArgument(Quoted(key), " cannot be the name of an array in an archive");
}

}  // namespace

struct NpzArchive::Zip {
  std::string bytes;
  std::unique_ptr<zip_t, void (*)(zip_t*)> archive{nullptr, zip_discard};
};

absl::StatusOr<NpzArchive> NpzArchive::Open(const std::string& path) {
  NpzArchive npz;
  npz.path_ = path;
  npz.zip_ = std::make_shared<Zip>();
  Zip& zip = *npz.zip_;
  LG_ASSIGN_OR_RETURN(zip.bytes, ReadFile(path));
  if (zip.bytes.empty()) return InvalidArgument("cannot read ", Quoted(path), ": the file is empty");
  const absl::StatusOr<zip_t*> opened =
      OpenSource(zip_source_buffer_create(zip.bytes.data(), zip.bytes.size(), 0, nullptr), ZIP_RDONLY | ZIP_CHECKCONS);
  if (!opened.ok()) return WithContext(opened.status(), Text("cannot read ", Quoted(path)));
  zip.archive.reset(*opened);
  std::set<std::string_view> seen;
  for (zip_int64_t i = 0; i < zip_get_num_entries(*opened, 0); ++i) {
    const char* stored = zip_get_name(*opened, i, 0);
    const std::string_view name = stored ? stored : "";
    // The Finder adds a shadow of each file.
    if (!name.ends_with(kExtension) || name.starts_with("__MACOSX/")) continue;
    if (!seen.insert(name).second)
      return InvalidArgument("cannot read ", Quoted(path), ": it has two arrays called ", Quoted(name));
    npz.keys_.emplace_back(name.substr(0, name.size() - kExtension.size()));
  }
  if (npz.keys_.empty() && zip_get_num_entries(*opened, 0) > 0)
    return InvalidArgument("cannot read ", Quoted(path), ": it is a zip archive without .npy files");
  return npz;
}

absl::StatusOr<Array> NpzArchive::Read(const std::string& key, DType dtype) const {
  const std::string name = Text(key, kExtension);
  if (zip_name_locate(zip_->archive.get(), name.c_str(), 0) < 0) {
    return absl::NotFoundError(Text(Quoted(path_), " has no array called ", Quoted(key), Suggestions(key, keys_)));
  }
  const absl::StatusOr<std::string> bytes = ReadMember(zip_->archive.get(), name, zip_->bytes.size());
  absl::StatusOr<Array> array = bytes.ok() ? DecodeNpy(*bytes, dtype) : bytes.status();
  if (!array.ok()) return WithContext(array.status(), Text("cannot read ", Quoted(key), " of ", Quoted(path_)));
  return array;
}

absl::StatusOr<std::string> EncodeNpz(const std::map<std::string, Array>& arrays) {
  // The library writes nothing for no files. This is the record that ends an archive.
  if (arrays.empty()) return std::string("PK\x05\x06") + std::string(18, '\0');
  zip_source_t* sink = zip_source_buffer_create(nullptr, 0, 0, nullptr);
  LG_ASSIGN_OR_RETURN(zip_t * archive, OpenSource(sink, ZIP_TRUNCATE));
  zip_source_keep(sink);
  const absl::Cleanup release = [&] { zip_source_free(sink); };
  absl::Cleanup discard = [&] { zip_discard(archive); };
  std::deque<std::string> members;
  for (const auto& [key, array] : arrays) {
    LG_RETURN_IF_ERROR(CheckKey(key));
    LG_RETURN_IF_ERROR(AddMember(archive, key, members.emplace_back(EncodeNpy(array))));
  }
  if (zip_close(archive) != 0) return absl::ResourceExhaustedError(zip_strerror(archive));
  std::move(discard).Cancel();
  members.clear();
  zip_stat_t written;
  if (zip_source_stat(sink, &written) != 0 || zip_source_open(sink) != 0) throw std::bad_alloc();
  std::string bytes(written.size, '\0');
  zip_source_read(sink, bytes.data(), bytes.size());
  zip_source_close(sink);
  return bytes;
}

absl::Status WriteNpzFile(const std::map<std::string, Array>& arrays, const std::string& path) {
  absl::StatusOr<std::string> bytes = EncodeNpz(arrays);
  return bytes.ok() ? WriteFile(path, *std::move(bytes))
                    : WithContext(bytes.status(), Text("cannot write ", Quoted(path)));
}

}  // namespace loopgrad::internal
