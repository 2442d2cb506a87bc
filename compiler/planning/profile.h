// What a planned worker would cost, and whether it can be a gang.
#ifndef LOOPGRAD_COMPILER_PLANNING_PROFILE_H_
#define LOOPGRAD_COMPILER_PLANNING_PROFILE_H_

#include <string>

#include "loopgrad/compiler/ir/program.h"

namespace loopgrad::internal::native {

struct Profile {
  // In instructions for one trip of the outermost loop. A loop inside it is taken to make a few trips.
  double small_work = 0;
  double large_work = 0;  // On tensors in memory.
  // The most variables that one of its loops has.
  int widest_state = 0;
  // Why it cannot run on lanes; empty if it can.
  std::string obstacle;
  // Whether the host has a part in it, which no other thread can call.
  bool calls_host = false;

  double work() const { return small_work + large_work; }
};

Profile ProfileOf(Program& worker);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_PLANNING_PROFILE_H_
