"""What a library that is written for the array API standard may ask of this one."""

from __future__ import annotations

from typing import Any

from ._convert import DEVICE, check_device
from ._dtype_info import isdtype
from ._dtypes import BY_NAME, DType, complex128, float64, int32


class NamespaceInfo:
    """The features, devices and dtypes that there are."""

    def capabilities(self) -> dict[str, bool]:
        """The standard's optional features."""
        return {"boolean indexing": True, "data-dependent shapes": True}

    def default_device(self) -> str:
        """The only one."""
        return DEVICE

    def devices(self) -> list[str]:
        """A list of that one."""
        return [DEVICE]

    def default_dtypes(self, *, device: Any = None) -> dict[str, DType]:
        """Those of Python's numbers, and of indices."""
        check_device(device)
        return {"real floating": float64, "complex floating": complex128, "integral": int32, "indexing": int32}

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, DType]:
        """By name: all, or those of a kind that `isdtype` takes."""
        check_device(device)
        return {name: dtype for name, dtype in BY_NAME.items() if kind is None or isdtype(dtype, kind)}
