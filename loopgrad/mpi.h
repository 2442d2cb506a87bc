// For a program that sets MPI up itself. Any other only links the MPI target, and needs no header.

#ifndef LOOPGRAD_MPI_H_
#define LOOPGRAD_MPI_H_

#include <mpi.h>

#include "loopgrad/replicas/replicas.h"

namespace loopgrad {

// The ranks of `communicator` as replicas. Each of them must call this.
Replicas ReplicasOn(MPI_Comm communicator);

}  // namespace loopgrad

#endif  // LOOPGRAD_MPI_H_
