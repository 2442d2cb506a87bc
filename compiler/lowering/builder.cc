#include "loopgrad/compiler/lowering/builder.h"

#include <algorithm>

#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/polynomial.h"

namespace loopgrad::internal::native {
namespace {

// The immediate of a load that must stay where it is.
constexpr int64_t kPinned = 1;

}  // namespace

Builder::Builder(Program& program, int64_t max_small) : program_(program), root_(program), max_small_(max_small) {
  levels_.push_back({&program.body, false, level_count_++});
}

Builder::Builder(Program& worker, Builder& outer)
    : program_(worker), root_(outer.root_), max_small_(outer.max_small_), nodes_(outer.nodes_) {
  levels_.push_back({&worker.body, false, level_count_++});
}

Builder::Inside::Inside(Builder& builder, Block& block, bool is_loop) : builder_(builder) {
  builder.levels_.push_back({&block, is_loop, builder.level_count_++});
}

Builder::Outside::Outside(Builder& builder, int level) : builder_(builder) {
  for (; builder.level() > level; builder.levels_.pop_back()) inner_.push_back(std::move(builder.levels_.back()));
}

Builder::Outside::~Outside() {
  for (; !inner_.empty(); inner_.pop_back()) builder_.levels_.push_back(std::move(inner_.back()));
}

size_t Builder::Hash::operator()(const Instruction& instruction) const {
  return absl::HashOf(instruction.operation.code, instruction.operation.immediate, instruction.lanes,
                      instruction.operands, instruction.address.storage, instruction.address.offset);
}

int Builder::HoistedLevel(int needed) const {
  while (needed < level() && !levels_[needed + 1].is_loop) ++needed;
  return needed;
}

int Builder::HoistedLevelInBranch(int needed) const {
  int hoisted = level();
  while (hoisted > needed && levels_[hoisted].is_loop) --hoisted;
  return hoisted;
}

int Builder::LoopsBelow(int level) const {
  return static_cast<int>(
      std::count_if(levels_.begin() + level + 1, levels_.end(), [](const Level& each) { return each.is_loop; }));
}

ValueId Builder::Define(Instruction instruction, int level) {
  const Opcode code = instruction.operation.code;
  const ValueId value = program_.AddValue(std::move(instruction));
  homes_.push_back({level, levels_[level].id});
  if (code != Opcode::kConstant && code != Opcode::kParameter) levels_[level].block->push_back({Compute{value}});
  return value;
}

ValueId Builder::Pure(Instruction instruction) {
  const auto [entry, is_new] = shared_.try_emplace(instruction);
  if (!is_new) {
    const Home home = homes_[entry->second];
    if (home.level <= level() && levels_[home.level].id == home.id) return entry->second;
  }
  int needed = instruction.operation.code == Opcode::kLoad ? LevelOf(instruction.address.storage) : 0;
  for (ValueId operand : instruction.operands) needed = std::max(needed, homes_[operand].level);
  // What only names a part of a value stays beside it, so that it is as visible as that.
  const bool is_part = !IsArithmetic(instruction.operation.code) && instruction.operation.code != Opcode::kPack;
  return entry->second = Define(std::move(instruction), is_part ? needed : HoistedLevel(needed));
}

ValueId Builder::Int(Dim value) {
  if (value.known()) return Constant(IntConstant(kInt64, value.value()));
  const ValueId size = Pure({.operation = {Opcode::kSize, kInt64}, .address = {.offset = value}});
  ranges_.Narrow(size, {value.least(), value.most()});
  return size;
}

std::optional<int64_t> Builder::KnownInt(ValueId value) const {
  const Operation& operation = (*this)[value].operation;
  if (operation.code != Opcode::kConstant || IsFloat(operation.dtype)) return std::nullopt;
  return operation.immediate;
}

ValueId Builder::Parameter(ValueId like) {
  return Define({{Opcode::kParameter, (*this)[like].operation.dtype}, (*this)[like].lanes}, level());
}

std::optional<ValueId> Builder::Fold(const Operation& operation, absl::Span<const ValueId> operands) {
  const Opcode code = operation.code;
  const std::optional<int64_t> a = KnownInt(operands.front());
  const std::optional<int64_t> b = KnownInt(operands.back());
  const auto number = [&](uint64_t value) {
    return Constant(IntConstant(operation.dtype, static_cast<int64_t>(value)));
  };
  if (code == Opcode::kCast && (*this)[operands[0]].operation.dtype == operation.dtype) return operands[0];
  if (code == Opcode::kSelect && a) return operands[*a != 0 ? 1 : 2];
  // Adding zero to a float would change a negative zero.
  const bool is_logic = (code == Opcode::kAnd || code == Opcode::kOr) && operation.dtype == kBool;
  if (code == Opcode::kMul || is_logic || (code == Opcode::kAdd && !IsFloat(operation.dtype))) {
    const Operation identity = IdentityOf(code, operation.dtype);
    for (int side = 0; side < 2; ++side) {
      if ((*this)[operands[side]].operation == identity) return operands[1 - side];
      if (is_logic && KnownInt(operands[side])) return operands[side];
    }
  }
  if (code == Opcode::kLess || code == Opcode::kLessEqual) {
    if (const std::optional<bool> holds = ranges_.Compare(code, operands[0], operands[1])) return number(*holds);
  }
  if (!a || !b) return std::nullopt;
  if (code == Opcode::kCast && IsInteger(operation.dtype)) return number(*a);
  if (code == Opcode::kAdd) return number(static_cast<uint64_t>(*a) + *b);
  if (code == Opcode::kSub) return number(static_cast<uint64_t>(*a) - *b);
  if (code == Opcode::kMul) return number(static_cast<uint64_t>(*a) * *b);
  if (code == Opcode::kDiv && *b > 0) return number(*a / *b);
  if (code == Opcode::kAnd) return number(*a & *b);
  if (code == Opcode::kXor) return number(*a ^ *b);
  if (code == Opcode::kShiftRight && *a >= 0) return number(*a >> *b);
  if (code == Opcode::kMin || code == Opcode::kMax) return operands[(*a < *b) == (code == Opcode::kMin) ? 0 : 1];
  if (code == Opcode::kEqual || code == Opcode::kNotEqual) return number((*a == *b) == (code == Opcode::kEqual));
  return std::nullopt;
}

ValueId Builder::Apply(const Operation& operation, absl::Span<const ValueId> operands) {
  if (const std::optional<ValueId> folded = Fold(operation, operands)) return *folded;
  return Pure({operation, (*this)[operands[0]].lanes, {operands.begin(), operands.end()}});
}

ValueId Builder::Apply(Opcode code, absl::Span<const ValueId> operands) {
  return Apply(OperationOn(code, (*this)[operands.back()].operation.dtype), operands);
}

ValueId Builder::Pack(absl::Span<const ValueId> scalars) {
  const int lanes = static_cast<int>(scalars.size());
  if (lanes == 1) return scalars[0];
  const Instruction first = (*this)[scalars[0]];
  bool is_vector = first.operation.code == Opcode::kExtract && (*this)[first.operands[0]].lanes == lanes;
  bool is_run = first.operation.code == Opcode::kLoad && first.operation.immediate != kPinned;
  for (int lane = 0; lane < lanes; ++lane) {
    const Instruction& own = (*this)[scalars[lane]];
    is_vector = is_vector && own.operation.code == Opcode::kExtract && own.operands == first.operands &&
                own.operation.immediate == lane;
    is_run = is_run && own.operation == first.operation && own.address.storage == first.address.storage &&
             own.address.offset == first.address.offset + lane;
  }
  if (is_vector) return first.operands[0];
  if (is_run) return Load(first.address, first.operation.dtype, lanes);
  return Pure({{Opcode::kPack, first.operation.dtype}, lanes, {scalars.begin(), scalars.end()}});
}

void Builder::Unpack(ValueId vector, ValueIds& scalars) {
  const int lanes = (*this)[vector].lanes;
  for (int lane = 0; lane < lanes; ++lane) {
    scalars.push_back(lanes == 1 ? vector
                                 : Pure({{Opcode::kExtract, (*this)[vector].operation.dtype, lane}, 1, {vector}}));
  }
}

ValueId Builder::Load(const Address& address, DType dtype, int lanes) {
  return Pure({.operation = {Opcode::kLoad, dtype}, .lanes = lanes, .address = address});
}

ValueId Builder::LoadNow(const Address& address, DType dtype, int lanes) {
  return Define({.operation = {Opcode::kLoad, dtype, kPinned}, .lanes = lanes, .address = address}, level());
}

Address Builder::Advance(Address address, ValueId index, Dim stride) {
  const ValueId distance = Apply(Opcode::kMul, {Cast(index, kInt64), Int(stride)});
  if (const std::optional<int64_t> known = KnownInt(distance); known && *known >= 0 && *known < kMaxElements) {
    address.offset += *known;
  } else {
    address.indices.push_back(distance);
  }
  return address;
}

StorageId Builder::Add(Storage storage) {
  storage_levels_.push_back(storage.constant.empty() ? level() : 0);
  return program_.AddStorage(std::move(storage));
}

int Builder::AddSite(std::string message) {
  std::string context;
  for (const Node* node : nodes_) context += Text(context.empty() ? "" : ": ", node->Describe());
  if (!nodes_.empty() && nodes_.back()->location.line() > 0) {
    context += Text(" at ", nodes_.back()->location.file_name(), ":", nodes_.back()->location.line());
  }
  root_.sites.push_back({std::move(context), std::move(message)});
  return static_cast<int>(root_.sites.size()) - 1;
}

int Builder::AddLoopName(std::string name) {
  root_.loop_names.push_back(std::move(name));
  return static_cast<int>(root_.loop_names.size()) - 1;
}

void Builder::Require(ValueId condition, std::string message, absl::Span<const ValueId> details) {
  const auto has_checked = [&](const Level& level) { return level.checked.contains(condition); };
  if (KnownInt(condition) == 1 || std::ranges::any_of(levels_, has_checked)) return;
  levels_.back().checked.insert(condition);
  Check check{condition, AddSite(std::move(message))};
  for (ValueId detail : details) check.details.push_back(Cast(detail, kInt64));
  Emit(std::move(check));
}

}  // namespace loopgrad::internal::native
