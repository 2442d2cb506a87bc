// Appending to a Program. Pure instructions are shared, and leave the loops that they do not vary in.
#ifndef LOOPGRAD_COMPILER_LOWERING_BUILDER_H_
#define LOOPGRAD_COMPILER_LOWERING_BUILDER_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "loopgrad/compiler/ir/program.h"
#include "loopgrad/compiler/lowering/ranges.h"

namespace loopgrad::internal::native {

using ValueIds = std::vector<ValueId>;

// While lowering, a storage is written once and then only read; an update is a copy followed by a write. That keeps
// loads pure. Coalescing later removes the copies.
class Builder {
  struct Level {
    Block* block;
    bool is_loop;
    int id;
    absl::flat_hash_set<ValueId> checked;
  };

 public:
  // Tensors of up to `max_small` elements live in registers.
  Builder(Program& program, int64_t max_small);
  // For a worker of a Parallel statement that `outer` is to get.
  Builder(Program& worker, Builder& outer);

  Program& program() const { return program_; }
  const Target& target() const { return program_.target; }
  bool is_worker() const { return &root_ != &program_; }
  // A gang has no vectors of its own, as its lanes take them.
  bool is_gang() const { return program_.lanes > 1; }
  int lanes(DType dtype) const { return is_gang() ? 1 : target().lanes(dtype); }
  bool IsSmall(const Dims& shape) const {
    const Dim size = ElementCount(shape);
    return size.known() && size.value() <= max_small_;
  }
  const Instruction& operator[](ValueId value) const { return program_.values[value]; }

  // While one lives, statements go to a block inside the current one.
  class Inside {
   public:
    Inside(Builder& builder, Block& block, bool is_loop);
    ~Inside() { builder_.levels_.pop_back(); }
    Inside(const Inside&) = delete;
    Inside& operator=(const Inside&) = delete;

    // Goes on in a block that always follows the first, as a loop's body follows its condition.
    void ContinueIn(Block& block) { builder_.levels_.back().block = &block; }

   private:
    Builder& builder_;
  };

  // While one lives, statements go to the open block at `level`, and so before the blocks inside that.
  class Outside {
   public:
    Outside(Builder& builder, int level);
    ~Outside();
    Outside(const Outside&) = delete;
    Outside& operator=(const Outside&) = delete;

   private:
    Builder& builder_;
    std::vector<Level> inner_;
  };

  // The depth of the current block, and of the one in which a storage was made.
  int level() const { return static_cast<int>(levels_.size()) - 1; }
  int LevelOf(StorageId storage) const { return storage_levels_[storage]; }
  int LevelOfValue(ValueId value) const { return homes_[value].level; }
  // The number of loops that lie deeper than `level`.
  int LoopsBelow(int level) const;
  // Just outside the outermost loop that lies deeper than `needed`; the current level if there is none.
  int HoistedLevel(int needed) const;
  // The same, but it leaves no branch, which may be there to spare the work.
  int HoistedLevelInBranch(int needed) const;
  bool in_loop() const { return HoistedLevel(0) < level(); }

  ValueId Constant(const Operation& constant) { return Pure({constant}); }
  ValueId Int(Dim value);
  std::optional<int64_t> KnownInt(ValueId value) const;
  // A variable or a result of a Loop or a Switch, of the type of `like`.
  ValueId Parameter(ValueId like);
  // The int64 number of each lane of a gang.
  ValueId Lane() { return Pure({{Opcode::kLane, kInt64}}); }
  Ranges& ranges() { return ranges_; }

  ValueId Apply(const Operation& operation, absl::Span<const ValueId> operands);
  ValueId Apply(Opcode code, absl::Span<const ValueId> operands);
  ValueId Cast(ValueId value, DType dtype) { return Apply({Opcode::kCast, dtype}, {value}); }

  // The vector of `scalars`. Lanes of one vector, or loads that lie side by side, cost nothing to pack.
  ValueId Pack(absl::Span<const ValueId> scalars);
  // Appends the lanes of `vector` to `scalars`. Those that nothing uses are removed later.
  void Unpack(ValueId vector, ValueIds& scalars);

  // From a storage that will not change, at an address with no indices.
  ValueId Load(const Address& address, DType dtype, int lanes = 1);
  // From anywhere, here and now.
  ValueId LoadNow(const Address& address, DType dtype, int lanes = 1);
  // `address`, moved by `index` times `stride`.
  Address Advance(Address address, ValueId index, Dim stride);

  StorageId Add(Storage storage);
  Address NewBuffer(DType dtype, Dim size) { return {Add({Storage::Kind::kBuffer, dtype, size})}; }

  template <typename Held>
  void Emit(Held statement) {
    levels_.back().block->push_back({std::move(statement)});
  }

  // The node that is being lowered and those around it, for messages.
  std::vector<const Node*>& nodes() { return nodes_; }
  int AddSite(std::string message = {});
  // The outermost program, which has the sites and the loop names of all.
  Program& root() const { return root_; }
  int AddLoopName(std::string name);
  // Fails the run with `message` unless `condition` holds.
  void Require(ValueId condition, std::string message, absl::Span<const ValueId> details = {});

 private:
  struct Hash {
    size_t operator()(const Instruction& instruction) const;
  };
  // The block that defines a value. The value is visible while the level at that depth still has that id.
  struct Home {
    int level;
    int id;
  };

  ValueId Define(Instruction instruction, int level);
  ValueId Pure(Instruction instruction);
  std::optional<ValueId> Fold(const Operation& operation, absl::Span<const ValueId> operands);

  Program& program_;
  Program& root_;
  int64_t max_small_;
  std::vector<Level> levels_;
  int level_count_ = 0;
  std::vector<Home> homes_;
  std::vector<int> storage_levels_;
  absl::flat_hash_map<Instruction, ValueId, Hash> shared_;
  Ranges ranges_{program_};
  std::vector<const Node*> nodes_;
};

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LOWERING_BUILDER_H_
