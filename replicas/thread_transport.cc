// Replicas that are threads of one process.

#include <sched.h>

#include <algorithm>
#include <barrier>
#include <functional>
#include <memory>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/value.h"
#include "loopgrad/replicas/transport.h"

namespace loopgrad::internal {
namespace {

// Each thread lays out a pointer to its data, and reads those of the others.
struct Table {
  explicit Table(int count) : barrier(count), laid_out(count) {}

  std::barrier<> barrier;
  std::vector<const void*> laid_out;
};

class ThreadTransport final : public Transport {
 public:
  ThreadTransport(const ReplicaLink::Place& place, std::shared_ptr<Table> table)
      : Transport(place), table_(std::move(table)) {}

  void Max(absl::Span<int64_t> values) override {
    const absl::InlinedVector<int64_t, 4> own(values.begin(), values.end());
    ForEachReplica(own.data(), [&](int /*id*/, const void* other) {
      for (size_t i = 0; i < values.size(); ++i) values[i] = std::max(values[i], static_cast<const int64_t*>(other)[i]);
    });
  }

  void Sum(const Array& own, Array& sum) override {
    ForEachReplica(own.raw(), [&](int id, const void* other) {
      if (id == 0) {
        std::copy_n(static_cast<const std::byte*>(other), sum.bytes(), sum.raw());
      } else if (IsFloat(sum.dtype())) {
        sum.dtype() == kFloat32 ? Add<float>(other, sum) : Add<double>(other, sum);
      } else {
        // Unsigned, so that an overflow wraps round.
        sum.dtype() == kInt32 ? Add<uint32_t>(other, sum) : Add<uint64_t>(other, sum);
      }
    });
  }

  void Gather(const void* own, absl::Span<const int64_t> bytes, void* all) override {
    auto* next = static_cast<std::byte*>(all);
    ForEachReplica(own, [&](int id, const void* other) {
      next = std::copy_n(static_cast<const std::byte*>(other), bytes[id], next);
    });
  }

 private:
  template <typename T>
  static void Add(const void* other, Array& sum) {
    std::transform(sum.data<T>(), sum.data<T>() + sum.size(), static_cast<const T*>(other), sum.data<T>(), std::plus());
  }

  void ForEachReplica(const void* own, absl::FunctionRef<void(int id, const void* data)> read) {
    table_->laid_out[place.id] = own;
    table_->barrier.arrive_and_wait();
    for (int id = 0; id < place.count; ++id) read(id, table_->laid_out[id]);
    table_->barrier.arrive_and_wait();
  }

  std::shared_ptr<Table> table_;
};

}  // namespace

std::vector<std::unique_ptr<Transport>> ThreadTransports(int count) {
  const auto table = std::make_shared<Table>(count);
  ReplicaLink::Place place = {.count = count, .cores = std::max(OwnCores() / count, 1), .group = NewTensorId()};
  std::vector<std::unique_ptr<Transport>> transports;
  for (; place.id < count; place.local_id = ++place.id)
    transports.push_back(std::make_unique<ThreadTransport>(place, table));
  return transports;
}

int OwnCores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

}  // namespace loopgrad::internal
