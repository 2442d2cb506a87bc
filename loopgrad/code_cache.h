// The code that a Session or a Jit function keeps between calls.

#ifndef LOOPGRAD_CODE_CACHE_H_
#define LOOPGRAD_CODE_CACHE_H_

#include <cstdint>
#include <functional>
#include <iterator>
#include <list>
#include <map>
#include <memory>
#include <mutex>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "loopgrad/graph/func_graph.h"
#include "loopgrad/runtime/executable.h"

namespace loopgrad::internal {

// docs/limits.md states this.
inline constexpr int64_t kCodeCacheBytes = int64_t{512} << 20;

// Adds to the size of one entry of a cache. Code that compiles more later, such as a derivative, keeps a copy. It does
// nothing once the entry or the cache is gone.
using ChargeBytes = std::function<void(int64_t bytes)>;

// About how much memory `graph` and its bodies hold, without the constants that it shares with `source`.
int64_t GraphBytes(const FuncGraph& graph, const FuncGraph* source = nullptr);

// Drops the least recently used entries while all together take more than its bound, but never the one that grew last.
// Any number of threads may use it. A shared_ptr must own it.
template <typename Key, typename Code>
class CodeCache : public std::enable_shared_from_this<CodeCache<Key, Code>> {
 public:
  using Result = typename CompiledOnce<Code>::Result;

  explicit CodeCache(int64_t max_bytes = kCodeCacheBytes) : max_bytes_(max_bytes) {}

  // Null unless it is compiled.
  std::shared_ptr<const Code> Find(const Key& key) {
    const std::lock_guard lock(mutex_);
    const auto known = index_.find(key);
    if (known == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, known->second);
    return known->second->code.Peek();
  }

  // Only the callers of one key wait for each other, as for CompiledOnce::Get.
  Result FindOrCompile(const Key& key, absl::FunctionRef<Result(const ChargeBytes&)> compile, RunContext* run) {
    if (std::shared_ptr<const Code> code = Find(key)) return code;
    const auto entry = Enter(key);
    const absl::Cleanup leave = [&] { Leave(entry); };
    const ChargeBytes charge = [weak = this->weak_from_this(), key, id = entry->id](int64_t bytes) {
      if (const auto cache = weak.lock()) cache->Charge(key, id, bytes);
    };
    return entry->code.Get([&] { return compile(charge); }, run);
  }

 private:
  struct Entry {
    Entry(Key key, int64_t id) : key(std::move(key)), id(id) {}

    Key key;
    // Tells it from an earlier entry of the same key, whose code may still be in use.
    int64_t id;
    int64_t bytes = 0;
    // It stays while any call compiles it or waits for it.
    int callers = 0;
    CompiledOnce<Code> code;
  };
  using Entries = std::list<Entry>;
  using Position = typename Entries::iterator;

  Position Enter(const Key& key) {
    const std::lock_guard lock(mutex_);
    // It joins `entries_` only once no allocation is left to fail.
    Entries added;
    added.emplace_back(key, next_id_++);
    const auto [known, is_new] = index_.try_emplace(key, added.begin());
    entries_.splice(entries_.begin(), is_new ? added : entries_, known->second);
    ++known->second->callers;
    return known->second;
  }

  void Leave(Position entry) {
    Entries dropped;
    const std::lock_guard lock(mutex_);
    if (--entry->callers == 0 && !entry->code.Peek()) Drop(entry, dropped);
  }

  void Charge(const Key& key, int64_t id, int64_t bytes) {
    Entries dropped;
    const std::lock_guard lock(mutex_);
    const auto known = index_.find(key);
    if (known == index_.end() || known->second->id != id) return;
    entries_.splice(entries_.begin(), entries_, known->second);
    known->second->bytes += bytes;
    bytes_ += bytes;
    for (auto next = std::prev(entries_.end()); bytes_ > max_bytes_ && next != entries_.begin();) {
      const auto oldest = next--;
      if (oldest->callers == 0) Drop(oldest, dropped);
    }
  }

  // Freeing code is slow, so the caller destroys `dropped` after it has unlocked.
  void Drop(Position entry, Entries& dropped) {
    bytes_ -= entry->bytes;
    index_.erase(entry->key);
    dropped.splice(dropped.end(), entries_, entry);
  }

  int64_t max_bytes_;
  std::mutex mutex_;
  Entries entries_;  // The most recently used is first.
  std::map<Key, Position> index_;
  int64_t bytes_ = 0;
  int64_t next_id_ = 0;
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_CODE_CACHE_H_
