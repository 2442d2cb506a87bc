// Linking this file makes the ranks of mpirun the replicas.

#include "loopgrad/mpi.h"

#include "loopgrad/replicas/mpi_transport.h"

// A name by which a linker can be told to take this file from an archive.
extern "C" const bool kLoopgradMpi = true;

namespace loopgrad {

std::unique_ptr<internal::Transport> internal::WorldTransport() { return MpiWorldTransport(); }

Replicas ReplicasOn(MPI_Comm communicator) { return Replicas(internal::MpiTransport(communicator)); }

}  // namespace loopgrad
