"""The types of elements, and which one an op on several computes in."""

from __future__ import annotations

from typing import Any


class DType:
    """A type of elements. It equals NumPy's of the same name, and NumPy takes it for that."""

    def __init__(self, name: str, code: int, kind: str, bits: int) -> None:
        self.name, self.code, self.kind, self.bits = name, code, kind, bits
        BY_CODE[code] = BY_NAME[name] = self

    def __repr__(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        return self is _find(other)

    def __hash__(self) -> int:
        return hash(self.name)

    def __call__(self, x: Any) -> Any:
        """An array of this dtype."""
        from ._convert import asarray
        return asarray(x, self)

    @property
    def dtype(self) -> Any:
        """NumPy's own."""
        import numpy
        return numpy.dtype(self.name)

    @property
    def is_inexact(self) -> bool:
        return self.kind in "fc"


BY_CODE: dict[int, DType] = {}
BY_NAME: dict[str, DType] = {}

# The codes are TensorFlow's, and the kinds NumPy's.
float32, float64 = DType("float32", 1, "f", 32), DType("float64", 2, "f", 64)
complex64, complex128 = DType("complex64", 8, "c", 64), DType("complex128", 18, "c", 128)
int8, int16 = DType("int8", 6, "i", 8), DType("int16", 5, "i", 16)
int32, int64 = DType("int32", 3, "i", 32), DType("int64", 9, "i", 64)
uint8, uint16 = DType("uint8", 4, "u", 8), DType("uint16", 17, "u", 16)
uint32, uint64 = DType("uint32", 22, "u", 32), DType("uint64", 23, "u", 64)
bool_ = DType("bool", 10, "b", 8)

OF_PYTHON: dict[type, DType] = {bool: bool_, int: int32, float: float64, complex: complex128}
_RANKS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}


def _find(like: Any) -> DType | None:
    if isinstance(like, DType):
        return like
    if isinstance(like, type):
        return OF_PYTHON.get(like) or BY_NAME.get(like.__name__.rstrip("_"))
    return BY_NAME.get(str(like))


def as_dtype(like: Any) -> DType:
    """The dtype for one of loopgrad's or NumPy's, a Python type or a name."""
    if dtype := _find(like):
        return dtype
    raise TypeError(f"loopgrad has no dtype {like!r}; it has {', '.join(BY_NAME)}")


def promote(a: DType, b: DType) -> DType:
    """The dtype that holds both. As in JAX, an integer never widens a float."""
    if a.kind == b.kind:
        return a if a.bits >= b.bits else b
    if {a.kind, b.kind} == {"i", "u"}:
        signed, unsigned = (a, b) if a.kind == "i" else (b, a)
        return BY_NAME.get(f"int{max(signed.bits, 2 * unsigned.bits)}", float64)
    if {a, b} == {float64, complex64}:
        return complex128
    return a if _RANKS[a.kind] > _RANKS[b.kind] else b


def promote_with_number(dtype: DType, number: DType) -> DType:
    """A Python number takes the dtype of the array beside it, if that is of its kind or a higher one."""
    if _RANKS[dtype.kind] >= _RANKS[number.kind]:
        return dtype
    return complex64 if dtype is float32 else number
