"""What JAX keeps in `jax.lax`, so that a program changes little but its imports. The package itself has these too."""

from ._control import cond, fori_loop, scan, switch, while_loop
from ._derivatives import stop_gradient
from ._elementwise import rsqrt, where as select
from ._indexing import dynamic_slice_in_dim

__all__ = ["cond", "dynamic_slice_in_dim", "fori_loop", "rsqrt", "scan", "select", "stop_gradient", "switch",
           "while_loop"]
