"""Let `torch.compile` call code that it cannot trace, without breaking its graph."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Self, cast
from weakref import WeakValueDictionary

import torch
from torch import Tensor

Function = Callable[..., list[Tensor]]


def opaque(outputs: Function) -> Callable[[Function], Function]:
    """Run a function without autograd: as it is, or as a custom operator while compiling.

    Its annotations give the operator's schema. `outputs` takes the same arguments, and returns
    empty tensors of the results' shapes, which must not depend on any value.
    """

    def decorate(function: Function) -> Function:
        @wraps(function)
        def with_own_memory(*arguments: Any) -> list[Tensor]:
            return [x if _fills_its_storage(x) else _copy(x) for x in function(*arguments)]

        name = f"mctrain::{function.__name__.lstrip('_')}"
        # They read lengths on the host, which a CUDA graph would not do again.
        tags = [torch.Tag.cudagraph_unsafe]
        operator = torch.library.custom_op(name, with_own_memory, mutates_args=(), tags=tags)
        operator.register_fake(outputs)

        def call(*arguments: Any) -> list[Tensor]:
            if torch.compiler.is_compiling():
                return operator(*map(_detached, arguments))
            with torch.no_grad():
                return function(*arguments)

        return call

    return decorate


def _detached(value: Any) -> Any:
    if isinstance(value, list):
        return [_detached(x) for x in value]
    return value.detach() if isinstance(value, Tensor) else value


def _fills_its_storage(values: Tensor) -> bool:
    return values.is_contiguous() and 0 < values.nbytes == values.untyped_storage().nbytes()


def _copy(values: Tensor) -> Tensor:
    return values.clone(memory_format=torch.contiguous_format)


_LIVE: WeakValueDictionary[int, "Addressable"] = WeakValueDictionary()


class Addressable:
    """An object that can be handed to a custom operator, which takes only tensors, as `handle`."""

    __slots__ = ("handle",)
    handle: Tensor

    def __new__(cls, *_: Any, **__: Any) -> Self:
        self = super().__new__(cls)
        _LIVE[id(self)] = self
        object.__setattr__(self, "handle", torch.tensor(id(self), device="cpu"))
        return self

    def __getstate__(self) -> dict[str, Any]:
        """A copy gets a handle of its own."""
        return vars(self)

    @classmethod
    def at(cls, handle: Tensor) -> Self:
        return cast(Self, _LIVE[int(handle)])
