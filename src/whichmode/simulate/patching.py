"""Ways to replace parts of torch, and to tell who is calling them."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import gc
import sys
import types
from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]
PACKAGE = __name__.rpartition(".")[0]

# Positions in CPython's PyTypeObject, in pointers. They are the same from 3.9 on.
_SLOTS = {"__eq__": 25, "__ne__": 25, "__new__": 39}
_BASE_SLOT = 32


def caller() -> str:
    """The name of the module whose code called into this package, with a dot after it."""
    frame: types.FrameType | None = sys._getframe(2)
    while frame is not None:
        name = f"{frame.f_globals.get('__name__')}."
        if not name.startswith(PACKAGE + "."):
            return name
        frame = frame.f_back
    return ""


def wrap(owner: Any, name: str, *aliases: Any) -> Callable[[Function], Function]:
    """Decorate `f(original, ...)` to stand in for `owner.name`, if this torch has it. Aliases re-export it."""

    def decorate(function: Function) -> Function:
        original = getattr(owner, name, None)
        if original is None:
            return function

        @functools.wraps(original)
        def simulated(*args: Any, **kwargs: Any) -> Any:
            return function(original, *args, **kwargs)

        if isinstance(original, types.BuiltinFunctionType):
            simulated.__qualname__ = name  # so that pickle finds it
        for holder in (owner, *aliases):
            setattr(holder, name, simulated)
        return function

    return decorate


def replace(package: types.ModuleType, replacements: dict[str, Any]) -> None:
    """Replace names that a package has, also in its submodules that hold the same objects."""
    prefix = package.__name__ + "."
    submodules = [module for name, module in list(sys.modules.items()) if name.startswith(prefix) and module]
    for name, replacement in replacements.items():
        if name not in vars(package):
            continue
        original = vars(package)[name]
        if isinstance(replacement, types.FunctionType):
            replacement = _named(replacement, package.__name__, name)
        for module in (package, *submodules):
            if name in vars(module) and vars(module)[name] is original:
                setattr(module, name, replacement)


def _named(function: Any, module: str, name: str) -> Function:
    """A copy under torch's name: torch.compile keeps tables of these functions, and wants each to be distinct."""
    copy = types.FunctionType(
        function.__code__, function.__globals__, name, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    copy.__module__, copy.__qualname__ = module, name
    return copy


def override(cls: type, name: str, function: Function) -> None:
    """Set a special method on a type written in C.

    Python forbids that, but swapping the class for another would break `type(x) is torch.device` in pickle,
    TorchScript and torch.compile. So point the type's slot at the dispatcher that Python classes use.
    """
    method = staticmethod(function) if name == "__new__" else function
    donor = type("Donor", (), {name: method})
    gc.get_referents(cls.__dict__)[0][name] = method
    _slots(cls)[_SLOTS[name]] = _slots(donor)[_SLOTS[name]]
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(cls))


def constructor(cls: type) -> Callable[[type, tuple[Any, ...], dict[str, Any]], Any]:
    """A C type's own `__new__`, in a form that still works after `override`."""
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.py_object, ctypes.py_object)
    new: Function = signature(_slots(cls)[_SLOTS["__new__"]])
    return new


def _slots(cls: type) -> Any:
    slots = (ctypes.c_void_p * (max(_SLOTS.values()) + 1)).from_address(id(cls))
    if slots[_BASE_SLOT] != id(cls.__base__):
        raise RuntimeError("simulated GPUs need a standard build of CPython")
    return slots


def hide_from_compiler(torch: Any) -> None:
    """Keep torch.compile from compiling this package's functions when they run between two graphs."""
    with contextlib.suppress(AttributeError):  # then they are compiled, which is only slower
        frames = torch._C._dynamo.eval_frame
        skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
        pending = [
            member.__code__
            for name, module in list(sys.modules.items())
            if name.startswith(PACKAGE + ".")
            for value in vars(module).values()
            for member in (vars(value).values() if isinstance(value, type) else [value])
            if isinstance(member, types.FunctionType) and member.__module__ == name
        ]
        while pending:
            code = pending.pop()
            frames.set_code_exec_strategy(code, skip)
            pending.extend(inner for inner in code.co_consts if isinstance(inner, types.CodeType))
