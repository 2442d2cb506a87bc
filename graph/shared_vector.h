// A vector whose copies share their elements, so that changing a copy does not cost its whole length.

#ifndef LOOPGRAD_GRAPH_SHARED_VECTOR_H_
#define LOOPGRAD_GRAPH_SHARED_VECTOR_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

namespace loopgrad::internal {

// A radix tree: copying takes constant time, and a write copies those nodes on its path that are shared. Elements
// that were never written are `T()` and take no room. Different copies may be used on different threads.
template <typename T>
class SharedVector {
 public:
  int64_t size() const { return size_; }

  const T& operator[](int64_t i) const {
    const Node* node = root_.get();
    for (int level = height_; node != nullptr && level > 0; --level) {
      const size_t digit = Digit(i, level);
      node = digit < node->children.size() ? node->children[digit].get() : nullptr;
    }
    static const T kUnwritten{};
    return node != nullptr && Digit(i, 0) < node->items.size() ? node->items[Digit(i, 0)] : kUnwritten;
  }

  // The reference lasts until the next change or copy.
  T& Mutable(int64_t i) {
    Node* node = &Unshare(root_);
    for (int level = height_; level > 0; --level) node = &Unshare(Reach(node->children, Digit(i, level)));
    return Reach(node->items, Digit(i, 0));
  }

  void Resize(int64_t size) {
    if (size == 0) *this = {};
    if (size < size_) DropAfter(size - 1);
    for (; size > 0 && (size - 1) >> (kDigitBits * height_) >= kBase; ++height_) {
      if (root_) root_ = std::make_shared<Node>(Node{.children = {std::move(root_)}});
    }
    size_ = size;
  }

 private:
  static constexpr int kDigitBits = 4;
  static constexpr int64_t kBase = 1 << kDigitBits;

  // Only leaves, which are at level 0, have items.
  struct Node {
    std::vector<std::shared_ptr<Node>> children;
    std::vector<T> items;
  };

  static size_t Digit(int64_t i, int level) { return (i >> (kDigitBits * level)) % kBase; }

  template <typename Entry>
  static Entry& Reach(std::vector<Entry>& entries, size_t index) {
    if (index >= entries.size()) entries.resize(index + 1);
    return entries[index];
  }

  static Node& Unshare(std::shared_ptr<Node>& node) {
    if (node.use_count() != 1) node = node ? std::make_shared<Node>(*node) : std::make_shared<Node>();
    // use_count() orders nothing, and another thread may have read the node just before it let go.
    std::atomic_thread_fence(std::memory_order_acquire);
    return *node;
  }

  void DropAfter(int64_t last) {
    std::shared_ptr<Node>* link = &root_;
    for (int level = height_; *link != nullptr; --level) {
      Node& node = Unshare(*link);
      const size_t kept = Digit(last, level) + 1;
      if (node.items.size() > kept) node.items.resize(kept);
      if (node.children.size() < kept) return;
      node.children.resize(kept);
      link = &node.children.back();
    }
  }

  std::shared_ptr<Node> root_;
  int height_ = 0;
  int64_t size_ = 0;
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRAPH_SHARED_VECTOR_H_
