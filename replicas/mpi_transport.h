// Replicas that are the ranks of an MPI communicator.

#ifndef LOOPGRAD_REPLICAS_MPI_TRANSPORT_H_
#define LOOPGRAD_REPLICAS_MPI_TRANSPORT_H_

#include <mpi.h>

#include <memory>

#include "loopgrad/replicas/transport.h"

namespace loopgrad::internal {

// It works on a duplicate of `communicator`, so that its messages never meet the program's own.
std::unique_ptr<Transport> MpiTransport(MPI_Comm communicator);

// The same for all the ranks. It sets MPI up unless the program has, and then also ends it when the process exits.
std::unique_ptr<Transport> MpiWorldTransport();

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_REPLICAS_MPI_TRANSPORT_H_
