// Changes one field of a GraphDef at a time. Most changes to bytes would not get past the parser.

#include <google/protobuf/message.h>
#include <google/protobuf/stubs/logging.h>

#include <algorithm>
#include <array>
#include <random>
#include <vector>

#include "loopgrad/ops/table.h"
#include "loopgrad/proto/graph.pb.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace loopgrad::fuzz {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

constexpr int kSingular = -1;
constexpr std::array<int64_t, 12> kNumbers = {0, 1, 2, 3, 5, -1, -2, 255, 65536, INT32_MAX, INT64_MAX, INT64_MIN};
constexpr std::array kDTypes = {proto::DT_FLOAT, proto::DT_DOUBLE, proto::DT_INT32,    proto::DT_INT64,
                                proto::DT_BOOL,  proto::DT_STRING, proto::DT_RESOURCE, proto::DT_VARIANT};

// A field that is set, or one element of it.
struct Place {
  Message* message;
  const FieldDescriptor* field;
  int index;
};

void FindPlaces(Message& message, std::vector<Place>& places) {
  const auto& access = *message.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  access.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    const int count = field->is_repeated() ? access.FieldSize(message, field) : 1;
    for (int i = 0; i < count; ++i) {
      places.push_back({&message, field, field->is_repeated() ? i : kSingular});
      if (field->message_type() == nullptr) continue;
      FindPlaces(*(field->is_repeated() ? access.MutableRepeatedMessage(&message, field, i)
                                        : access.MutableMessage(&message, field)),
                 places);
    }
  }
}

class Mutator {
 public:
  Mutator(Message& root, unsigned seed) : random_(seed) { FindPlaces(root, places_); }

  void ChangeOneField() {
    if (places_.empty()) return;
    const Place place = Pick(places_);
    if (place.field->message_type() != nullptr || OneIn(8)) return RemoveOrRepeat(place);
    if (place.field->cpp_type() == FieldDescriptor::CPPTYPE_STRING) return ChangeText(place);
    ChangeNumber(place);
  }

 private:
  bool OneIn(unsigned count) { return random_() % count == 0; }

  template <typename Range>
  const typename Range::value_type& Pick(const Range& range) {
    return range[random_() % range.size()];
  }

  void RemoveOrRepeat(const Place& place) {
    const auto& [message, field, index] = place;
    const auto& access = *message->GetReflection();
    if (index == kSingular) return access.ClearField(message, field);
    if (field->message_type() != nullptr && OneIn(2)) {
      Message* copy = access.AddMessage(message, field);
      return copy->CopyFrom(access.GetRepeatedMessage(*message, field, index));
    }
    access.SwapElements(message, field, index, access.FieldSize(*message, field) - 1);
    if (OneIn(2)) access.RemoveLast(message, field);
  }

  static std::string TextAt(const Place& place) {
    const auto& [message, field, index] = place;
    const auto& access = *message->GetReflection();
    return index == kSingular ? access.GetString(*message, field) : access.GetRepeatedString(*message, field, index);
  }

  // Mostly what the same field holds elsewhere, which rewires a node or changes its op.
  std::string OtherText(const Place& place) {
    if (place.field->name() == "op" && OneIn(2)) return Pick(internal::StandardOps().ops()).name;
    std::string text = TextAt(place);
    if (text.empty() || place.field->type() == FieldDescriptor::TYPE_BYTES || OneIn(8)) {
      if (!text.empty()) LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(text.data()), text.size(), text.size());
      return text;
    }
    std::vector<Place> alike;
    for (const Place& other : places_) {
      if (other.field == place.field) alike.push_back(other);
    }
    // Names mean something only within one function, whose places lie side by side.
    const auto is_own = [&](const Place& other) { return other.message == place.message; };
    const int64_t near = (std::ranges::find_if(alike, is_own) - alike.begin()) + static_cast<int>(random_() % 13) - 8;
    return TextAt(OneIn(4) ? Pick(alike) : alike[std::clamp<int64_t>(near, 0, std::ssize(alike) - 1)]);
  }

  void ChangeText(const Place& place) {
    const auto& [message, field, index] = place;
    const auto& access = *message->GetReflection();
    if (index == kSingular) return access.SetString(message, field, OtherText(place));
    access.SetRepeatedString(message, field, index, OtherText(place));
  }

  void ChangeNumber(const Place& place) {
    const auto& [message, field, index] = place;
    const auto& access = *message->GetReflection();
    const int64_t wide = Pick(kNumbers);
    const auto narrow = static_cast<int32_t>(std::clamp<int64_t>(wide, INT32_MIN, INT32_MAX));
    const int dtype = Pick(kDTypes);
    const bool is_one = index == kSingular;
    switch (field->cpp_type()) {
      case FieldDescriptor::CPPTYPE_INT32:
        return is_one ? access.SetInt32(message, field, narrow)
                      : access.SetRepeatedInt32(message, field, index, narrow);
      case FieldDescriptor::CPPTYPE_INT64:
        return is_one ? access.SetInt64(message, field, wide) : access.SetRepeatedInt64(message, field, index, wide);
      case FieldDescriptor::CPPTYPE_ENUM:
        return is_one ? access.SetEnumValue(message, field, dtype)
                      : access.SetRepeatedEnumValue(message, field, index, dtype);
      case FieldDescriptor::CPPTYPE_BOOL:
        return is_one ? access.SetBool(message, field, !access.GetBool(*message, field)) : RemoveOrRepeat(place);
      default:
        return RemoveOrRepeat(place);
    }
  }

  std::minstd_rand random_;
  std::vector<Place> places_;
};

}  // namespace
}  // namespace loopgrad::fuzz

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  const google::protobuf::LogSilencer silence;
  loopgrad::proto::GraphDef graph;
  if (!graph.ParseFromArray(data, static_cast<int>(size))) return LLVMFuzzerMutate(data, size, max_size);
  loopgrad::fuzz::Mutator(graph, seed).ChangeOneField();
  const std::string changed = graph.SerializeAsString();
  if (changed.size() > max_size) return size;
  std::ranges::copy(changed, data);
  return changed.size();
}
