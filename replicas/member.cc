#include "loopgrad/replicas/member.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <string>
#include <string_view>
#include <vector>

#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"

namespace loopgrad::internal {
namespace {

constexpr std::string_view kLeaving = "its end";

// The step of one replica, or the message of its failure.
struct Report {
  absl::StatusCode code = absl::StatusCode::kOk;
  std::array<char, 1020> text = {};

  std::string_view words() const { return text.data(); }
};

std::string Describe(std::string_view step, DType dtype, const Sizes& sizes, bool has_any_rows) {
  const absl::Span<const int64_t> fixed = absl::MakeConstSpan(sizes).subspan(has_any_rows ? 1 : 0);
  return Text(step, has_any_rows ? " of rows of " : " of ", Type::Tensor(dtype, ToDims(fixed)));
}

}  // namespace

absl::StatusOr<Array> Member::Sum(std::string_view step, const Array& own) {
  absl::StatusOr<Array> sum = own.size() <= Transport::kMaxCount
                                  ? Array::Allocate(own.dtype(), own.sizes())
                                  : InvalidArgument("a collective sums at most 2^31 - 1 elements");
  LG_RETURN_IF_ERROR(Meet(Describe(step, own.dtype(), own.sizes(), /*has_any_rows=*/false), sum.status()));
  transport_->Sum(own, *sum);
  return sum;
}

absl::StatusOr<Array> Member::Gather(std::string_view step, const Array& own) {
  LG_RETURN_IF_ERROR(Meet(Describe(step, own.dtype(), own.sizes(), /*has_any_rows=*/true), absl::OkStatus()));
  Sizes sizes = own.sizes();
  std::vector<int64_t> rows(place.count);
  transport_->Gather(sizes.data(), std::vector<int64_t>(place.count, sizeof(int64_t)), rows.data());
  sizes[0] = std::reduce(rows.begin(), rows.end());
  absl::StatusOr<Array> all = Array::Allocate(own.dtype(), sizes);
  if (all.ok() && all->bytes() > Transport::kMaxCount) all = InvalidArgument("a collective gathers less than 2 GiB");
  LG_RETURN_IF_ERROR(Meet(step, all.status()));
  const auto row_bytes = static_cast<int64_t>(all->bytes()) / std::max<int64_t>(sizes[0], 1);
  for (int64_t& count : rows) count *= row_bytes;
  transport_->Gather(own.raw(), rows, all->raw());
  return all;
}

void Member::StartRun() {
  failure_ = *transport_->has_lost_a_replica ? absl::FailedPreconditionError("a replica has ended") : absl::OkStatus();
}

void Member::Leave() {
  StartRun();
  Meet(kLeaving, absl::OkStatus()).IgnoreError();
}

absl::Status Member::Meet(std::string_view step, const absl::Status& own) {
  if (!failure_.ok()) return failure_;
  // Unlike Abseil's, this hash is the same in every process. Zero stands for a failure.
  const auto hash = own.ok() ? static_cast<int64_t>(std::hash<std::string_view>()(step) >> 1 | 1) : 0;
  std::array<int64_t, 2> bounds = {hash, -hash};
  transport_->Max(absl::MakeSpan(bounds));
  if (bounds[0] == 0 || bounds[0] != -bounds[1]) failure_ = CompareReports(step, own);
  return failure_;
}

absl::Status Member::CompareReports(std::string_view step, const absl::Status& own) {
  Report report{.code = own.code()};
  (own.ok() ? step : std::string_view(own.message().data(), own.message().size()))
      .copy(report.text.data(), report.text.size() - 1);
  std::vector<Report> reports(place.count);
  transport_->Gather(&report, std::vector<int64_t>(place.count, sizeof report), reports.data());
  *transport_->has_lost_a_replica = std::ranges::count(reports, kLeaving, &Report::words) > 0;
  for (int id = 0; id < place.count; ++id) {
    if (reports[id].code != absl::StatusCode::kOk)
      return {reports[id].code, Text("replica ", id, " failed: ", reports[id].words())};
  }
  // The reports are alike only if they were cut short.
  const auto other = std::find_if(reports.begin(), reports.end() - 1,
                                  [&](const Report& each) { return each.words() != reports[0].words(); });
  return absl::FailedPreconditionError(Text("the replicas disagree: replica 0 is at ", reports[0].words(),
                                            ", but replica ", other - reports.begin(), " is at ", other->words()));
}

}  // namespace loopgrad::internal
