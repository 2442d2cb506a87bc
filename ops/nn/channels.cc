// Shifting and scaling each channel of a batch: biases and batch normalisation.

#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/table.h"

namespace loopgrad::internal {
namespace {

// The axis that holds the channels of a tensor, and moving between it and vectors with one element for each.
class Channels {
 public:
  static absl::StatusOr<Channels> Of(const Type& x, const Attrs& attrs) {
    const std::string& format = attrs.String("data_format");
    const bool first = format == "NCHW" || format == "NCDHW";
    if (!first && format != "NHWC" && format != "NDHWC") {
      return Unimplemented("the data_format ", Quoted(format), " is not supported");
    }
    if (x.has_rank() && x.rank() < 2) return InvalidArgument("its input must have two axes or more");
    return Channels(x, first);
  }

  Dim count() const { return type_.dim(axis()); }

  absl::Status CheckVector(const Type& vector) const {
    if (Merge(vector, Type::Tensor(vector.dtype(), {count()}))) return absl::OkStatus();
    return InvalidArgument("needs one number for each of ", count(), " channels, but has shape ", vector.shape());
  }

  // `vector` in a shape that broadcasts along the channels.
  Tensor Spread(const Tensor& vector) const {
    if (!first_) return vector;
    return type_.has_rank() ? AlongAxis(vector, type_.rank() - 2) : Tensor(NotKnownYet("the rank of its input"));
  }

  // Applies the reduction `op` along all other axes.
  Tensor Reduce(std::string_view op, const Tensor& x) const {
    if (!type_.has_rank()) return Tensor(NotKnownYet("the rank of its input"));
    std::vector<int64_t> others;
    for (int i = 0; i < type_.rank(); ++i) {
      if (i != axis()) others.push_back(i);
    }
    return Op(op, {x, others});
  }

 private:
  Channels(Type type, bool first) : type_(std::move(type)), first_(first) {}
  int axis() const { return first_ ? 1 : type_.rank() - 1; }

  Type type_;
  bool first_;
};

// An expansion that is given the channels of its first input.
using ChannelExpansion = absl::StatusOr<Tensors> (*)(const ExpandContext& c, const Channels& channels);

template <ChannelExpansion kExpand>
Tensors WithChannels(const ExpandContext& c) {
  const absl::StatusOr<Channels> channels = Channels::Of(c.type(0), c.attrs());
  const absl::StatusOr<Tensors> results = channels.ok() ? kExpand(c, *channels) : channels.status();
  return results.ok() ? *results : Tensors{Tensor(results.status())};
}

absl::Status BiasAddShape(ShapeContext& c) {
  LG_ASSIGN_OR_RETURN(const Channels channels, Channels::Of(c.input(0), c.attrs()));
  LG_RETURN_IF_ERROR(channels.CheckVector(c.input(1)));
  return c.Output(c.input(0).WithoutValues());
}

absl::StatusOr<Tensors> ExpandBiasAdd(const ExpandContext& c, const Channels& channels) {
  // A plain sum would broadcast a bias of the wrong size, and then no longer have the shape of the input.
  if (c.type(1).rank() != 1 || !channels.count().SameAs(c.type(1).dim(0))) return NotKnownYet("the number of channels");
  return Tensors{c.input(0) + channels.Spread(c.input(1))};
}

void BiasAddVjp(VjpContext& c) {
  c.Add(0, c.cotangent());
  if (c.wants(1)) c.Add(1, Op("BiasAddGrad", {c.cotangent()}, c.attrs()));
}

absl::Status BiasAddGradShape(ShapeContext& c) {
  LG_ASSIGN_OR_RETURN(const Channels channels, Channels::Of(c.input(0), c.attrs()));
  return c.Output(Type::Tensor(c.input(0).dtype(), {channels.count()}));
}

absl::StatusOr<Tensors> ExpandBiasAddGrad(const ExpandContext& c, const Channels& channels) {
  return Tensors{channels.Reduce("Sum", c.input(0))};
}

// `running` moved toward `batch`. When it has no weight it is not read, as it may then be empty.
Tensor MovingAverage(const Tensor& running, const Tensor& batch, double factor) {
  return factor == 1 ? batch : (1 - factor) * running + factor * batch;
}

Tensor InverseDeviation(const Tensor& variance, const Attrs& attrs) {
  return Rsqrt(variance + attrs.Get<float>("epsilon"));
}

// The reserve spaces hold the mean and the variance that were used, as on TensorFlow's CPU.
template <bool kThirdReserve>
absl::StatusOr<Tensors> ExpandBatchNorm(const ExpandContext& c, const Channels& channels) {
  const bool training = c.attrs().Bool("is_training");
  const float factor = c.attrs().Get<float>("exponential_avg_factor");
  for (int i = 1; i < (training && factor == 1 ? 3 : 5); ++i) LG_RETURN_IF_ERROR(channels.CheckVector(c.type(i)));
  if (!c.type(0).has_rank()) return NotKnownYet("the rank of its input");
  const Tensor& x = c.input(0);
  const Tensor mean = training ? channels.Reduce("Mean", x) : c.input(3);
  const Tensor centred = x - channels.Spread(mean);
  const Tensor variance = training ? channels.Reduce("Mean", Square(centred)) : c.input(4);
  const Tensor gain = c.input(1) * InverseDeviation(variance, c.attrs());
  Tensors results = {centred * channels.Spread(gain) + channels.Spread(c.input(2)), mean, variance, mean, variance};
  if (training) {
    const Tensor count = channels.Reduce("Sum", FilledAs(x, 1));
    results[1] = MovingAverage(c.input(3), mean, factor);
    results[2] = MovingAverage(c.input(4), variance * count / Maximum(count - 1, 1), factor);
  }
  if (kThirdReserve) results.push_back(EagerTensor(Array::Scalar(mean.dtype(), 0)));
  return results;
}

absl::StatusOr<Tensors> ExpandBatchNormGrad(const ExpandContext& c, const Channels& channels) {
  for (int i = 2; i < 5; ++i) LG_RETURN_IF_ERROR(channels.CheckVector(c.type(i)));
  if (!Merge(c.type(0), c.type(1))) return InvalidArgument("its y_backprop must have the type of its x");
  if (!c.type(0).has_rank()) return NotKnownYet("the rank of its input");
  const Tensor& d = c.input(0);
  const Tensor inverse = InverseDeviation(c.input(4), c.attrs());
  const Tensor normalised = (c.input(1) - channels.Spread(c.input(3))) * channels.Spread(inverse);
  const Tensor weighted = d * normalised;
  Tensor through = d;
  if (c.attrs().Bool("is_training")) {
    const auto average = [&](const Tensor& x) { return channels.Spread(channels.Reduce("Mean", x)); };
    through = d - average(d) - normalised * average(weighted);
  }
  const Tensor nothing = EagerTensor(Array::Zeros(inverse.dtype(), {0}));
  return Tensors{through * channels.Spread(c.input(2) * inverse), channels.Reduce("Sum", weighted),
                 channels.Reduce("Sum", d), nothing, nothing};
}

// `u` names the dtype of the vectors.
void AddBatchNorm(OpTable& table, std::string_view version, std::string_view u, bool third_reserve) {
  const auto vectors = [u](std::initializer_list<std::string_view> names) {
    std::string text;
    for (const std::string_view name : names) text += Text(", ", name, ": ", u);
    return text;
  };
  const std::string reserves =
      vectors({"reserve_space_1", "reserve_space_2"}) + (third_reserve ? vectors({"reserve_space_3"}) : "");
  const std::string declarations = Text(
      "; T in float, ", u, " in float, epsilon: float = 0.0001, data_format: string = NHWC, is_training: bool = true");
  table.Add({.name = Text("FusedBatchNorm", version),
             .signature = Text("x: T", vectors({"scale", "offset", "mean", "variance"}), " -> y: T",
                               vectors({"batch_mean", "batch_variance"}), reserves, declarations,
                               ", exponential_avg_factor: float = 1")
                              .c_str(),
             .cost = Cost::kReduction,
             .expand = third_reserve ? WithChannels<ExpandBatchNorm<true>> : WithChannels<ExpandBatchNorm<false>>});
  table.Add({.name = Text("FusedBatchNormGrad", version),
             .signature = Text("y_backprop: T, x: T", vectors({"scale"}), reserves, " -> x_backprop: T",
                               vectors({"scale_backprop", "offset_backprop"}),
                               third_reserve ? vectors({"reserve_space_4", "reserve_space_5"})
                                             : vectors({"reserve_space_3", "reserve_space_4"}),
                               declarations)
                              .c_str(),
             .cost = Cost::kReduction,
             .expand = WithChannels<ExpandBatchNormGrad>});
}

}  // namespace

void AddChannelOps(OpTable& table) {
  table.Add({.name = "BiasAdd",
             .signature = "value: T, bias: T -> output: T; T in numeric, data_format: string = NHWC",
             .traits = kLinear,
             .shape = BiasAddShape,
             .expand = WithChannels<ExpandBiasAdd>,
             .vjp = BiasAddVjp});
  table.Add({.name = "BiasAddV1",
             .signature = "value: T, bias: T -> output: T; T in numeric",
             .traits = kLinear,
             .expand = [](const ExpandContext& c) { return Tensors{Op("BiasAdd", AsOperands(c.inputs()))}; }});
  table.Add({.name = "BiasAddGrad",
             .signature = "out_backprop: T -> output: T; T in numeric, data_format: string = NHWC",
             .traits = kLinear,
             .cost = Cost::kReduction,
             .shape = BiasAddGradShape,
             .expand = WithChannels<ExpandBiasAddGrad>,
             .vjp = [](VjpContext& c) { c.Add(0, Op("BiasAdd", {ZerosOf(c.input(0)), c.cotangent()}, c.attrs())); }});
  AddBatchNorm(table, "", "T", /*third_reserve=*/false);
  AddBatchNorm(table, "V2", "U", /*third_reserve=*/false);
  AddBatchNorm(table, "V3", "U", /*third_reserve=*/true);
}

}  // namespace loopgrad::internal
