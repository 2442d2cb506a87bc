// The attributes of a node.

#ifndef LOOPGRAD_GRAPH_ATTRS_H_
#define LOOPGRAD_GRAPH_ATTRS_H_

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "loopgrad/graph/array.h"

namespace loopgrad::internal {

class FuncGraph;
class GraphBuilder;

// A finished body. It never changes, so nodes share it.
using Function = std::shared_ptr<const FuncGraph>;

// A serialized AttrValue that has no meaning here, kept to be written back.
struct RawAttr {
  std::string bytes;

  friend bool operator==(const RawAttr&, const RawAttr&) = default;
};

// An object of this process, which no file can hold.
using Attachment = std::shared_ptr<void>;

using Attr =
    std::variant<bool, int64_t, float, std::string, DType, Shape, Array, Function, std::vector<int64_t>,
                 std::vector<DType>, std::vector<Shape>, std::vector<Function>, std::vector<Dim>, RawAttr, Attachment>;

// Names a gradient that was registered in Python, in the place of that of the node's op.
inline constexpr std::string_view kGradientOpTypeAttr = "_gradient_op_type";

// On a random op that is about to run, the name under which the session keeps its place in the stream of its seeds.
inline constexpr std::string_view kRandomStreamAttr = " stream";

// A small map, sorted by name.
class Attrs {
 public:
  using Entry = std::pair<std::string, Attr>;

  Attrs() = default;
  Attrs(std::initializer_list<Entry> entries);

  // Null if there is none.
  const Attr* Find(std::string_view name) const;
  void Set(std::string_view name, Attr value);
  void Erase(std::string_view name);

  // Null if there is none, or it is not a T.
  template <typename T>
  const T* FindAs(std::string_view name) const {
    return std::get_if<T>(Find(name));
  }

  // For attributes that the op's signature declares, which every node has, with the declared type.
  template <typename T>
  const T& Get(std::string_view name) const {
    return *FindAs<T>(name);
  }
  bool Bool(std::string_view name) const { return Get<bool>(name); }
  int64_t Int(std::string_view name) const { return Get<int64_t>(name); }
  const std::string& String(std::string_view name) const { return Get<std::string>(name); }
  const std::vector<int64_t>& Ints(std::string_view name) const { return Get<std::vector<int64_t>>(name); }

  bool empty() const { return entries_.empty(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

  // Functions compare by address.
  friend bool operator==(const Attrs& a, const Attrs& b);

  // Out of line, as every op's builder would otherwise compile the variant's own.
  Attrs(const Attrs& other);
  Attrs(Attrs&& other) noexcept;
  Attrs& operator=(const Attrs& other);
  Attrs& operator=(Attrs&& other) noexcept;
  ~Attrs();

 private:
  std::vector<Entry> entries_;
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRAPH_ATTRS_H_
