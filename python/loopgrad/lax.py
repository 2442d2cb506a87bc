"""What JAX keeps in `jax.lax`, so that a program changes little but its imports."""

from ._control import cond, fori_loop, map, scan, switch, while_loop
from ._derivatives import stop_gradient
from ._elementwise import rsqrt, where as select
from ._indexing import dynamic_slice, dynamic_slice_in_dim, dynamic_update_slice

__all__ = ["cond", "dynamic_slice", "dynamic_slice_in_dim", "dynamic_update_slice", "fori_loop", "map", "rsqrt", "scan",
           "select", "stop_gradient", "switch", "while_loop"]
