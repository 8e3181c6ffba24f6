"""A model's passes, module by module."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter
from typing import Any

from meters._display import Displayed, Grid, seconds
from meters._errors import require
from meters._runtime import devices
from meters.profiling._nested import arrays_in
from meters.profiling._nonfinite import GradientTracer, has_nonfinite, modules_with_nonfinite_weights

_MAX_MODULES_SHOWN = 20
_MAX_NAMES_SHOWN = 5


@dataclass
class ModuleTime:
    """One module's forward calls. The inputs are as they were when its slowest call began."""

    name: str
    calls: int = 0
    total_time: float = 0.0
    own_time: float = 0.0  # Without the modules that it calls.
    input_shapes: list[tuple[int | None, ...]] = field(default_factory=list)
    input_dtypes: list[Any] = field(default_factory=list)


class Observation(Displayed):
    def __init__(self, nonfinite_weights: Iterable[str] = ()) -> None:
        self.first_nonfinite: str | None = None
        """The name of the first module to put out a NaN or an infinity. The model's own name is ""."""
        self.first_nonfinite_grad: str | None = None
        """The name of the module in whose backward pass a NaN or an infinity first arose."""
        self.nonfinite_weights = list(nonfinite_weights)
        """The names of the modules whose own weights weren't finite when `observe` began."""
        self._has_nonfinite_grad = False  # Also if it arose outside the model.
        self._modules: dict[str, ModuleTime] = {}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Observation.__init__(self)  # An earlier release's pickle has fewer fields.
        vars(self).update(state)

    @property
    def modules(self) -> list[ModuleTime]:
        """The modules that were called, those with the most own time first."""
        return sorted(self._modules.values(), key=lambda module: -module.own_time)

    def _grids(self) -> list[Grid]:
        modules = self.modules
        total = sum(module.own_time for module in modules) or 1
        rows = [
            (
                *(module.name or "(model)", module.calls),
                *(seconds(module.own_time), f"{module.own_time / total:.0%}", seconds(module.total_time)),
                ", ".join(
                    f"{str(dtype).removeprefix('torch.')}{list(shape)}"
                    for shape, dtype in zip(module.input_shapes, module.input_dtypes, strict=True)
                ),
            )
            for module in modules[:_MAX_MODULES_SHOWN]
        ]
        hidden = len(modules) - _MAX_MODULES_SHOWN
        notes = [[f"and {hidden} more modules"]] if hidden > 0 else []
        notes += [[note] for note in self._nonfinite_notes()]
        table = Grid(rows, ("module", "calls", "own", "share", "total", "inputs of the slowest call"))
        return [table, Grid(notes)] if notes else [table]

    def _nonfinite_notes(self) -> Iterator[str]:
        """In the order of cause and effect."""
        if names := [name or "(model)" for name in self.nonfinite_weights]:
            more = f" and {len(names) - _MAX_NAMES_SHOWN} more" if len(names) > _MAX_NAMES_SHOWN else ""
            yield f"NaN or infinity in the weights of: {', '.join(names[:_MAX_NAMES_SHOWN])}{more}"
        if self.first_nonfinite is not None:
            yield f"first NaN or infinity: {self.first_nonfinite or '(model)'}"
        if self.first_nonfinite_grad is not None:
            yield f"first NaN or infinity in a gradient: {self.first_nonfinite_grad or '(model)'}"
        elif self._has_nonfinite_grad:
            yield "first NaN or infinity in a gradient: outside the model, as in the loss"

    def _note_nonfinite_grad(self, module: str | None) -> None:
        self._has_nonfinite_grad = True
        if self.first_nonfinite_grad is None:
            self.first_nonfinite_grad = module


@contextmanager
def observe(model: Any) -> Iterator[Observation]:
    """Time each module's forward calls, note their inputs, and find where a NaN or an infinity arises.

        with observe(model) as seen:
            model(x).sum().backward()
        print(seen)

    Each of `seen.modules` has `name`, `calls`, `total_time`, `own_time`, `input_shapes` and `input_dtypes`.
    `seen.nonfinite_weights`, `seen.first_nonfinite` and `seen.first_nonfinite_grad` name the modules at
    fault: in their weights, in the forward pass and in the backward pass.

    On an accelerator it waits for the device around each call, so use it for a few steps, not a whole run.
    """
    torch = require("torch", "torch")
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    observation = Observation(modules_with_nonfinite_weights(model))
    gradients = GradientTracer(observation._note_nonfinite_grad)
    timer = _ModuleTimer(torch, observation, gradients)
    with ExitStack() as handles:
        handles.callback(gradients.remove_hooks)
        for name, module in model.named_modules():
            if not isinstance(module, torch.jit.ScriptModule):  # These take no hooks.
                begin, end = _Hook(timer.begin, name), _Hook(timer.end, name)
                handles.enter_context(module.register_forward_pre_hook(begin, prepend=True, with_kwargs=True))
                handles.enter_context(module.register_forward_hook(end, always_call=True))
        yield observation


class _Hook(partial[None]):
    def __reduce__(self) -> Any:
        """A copy of the model, such as an EMA, keeps its hooks after `observe` ends, so they do nothing."""
        return partial, (_ignore,)


def _ignore(*arguments: object) -> None:
    pass


@dataclass(slots=True)
class _ForwardCall:
    name: str
    shapes: list[tuple[int | None, ...]]
    dtypes: list[Any]
    start: float
    child_time: float = 0.0


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.calls: list[_ForwardCall] = []
        self.hook_time = 0.0  # Subtracted, or a module's time would include its children's hooks.


class _ModuleTimer:
    def __init__(self, torch: Any, observation: Observation, gradients: GradientTracer) -> None:
        self._torch, self._observation, self._gradients = torch, observation, gradients
        self._thread = _ThreadState()
        self._slowest: dict[str, float] = {}

    def begin(self, name: str, module: Any, args: Any, kwargs: Any) -> None:
        entered, thread = self._now(), self._thread
        # Read now: the module may reshape its input in place, and buffers get reused.
        inputs = list(arrays_in((args, kwargs), self._torch.Tensor))
        shapes, dtypes = [_shape(tensor) for tensor in inputs], [tensor.dtype for tensor in inputs]
        # What led to the inputs is the caller's work, and not this module's.
        self._gradients.assign(inputs, thread.calls[-1].name if thread.calls else None)
        thread.calls.append(_ForwardCall(name, shapes, dtypes, entered - thread.hook_time))
        thread.hook_time += perf_counter() - entered

    def end(self, name: str, module: Any, args: Any, output: Any) -> None:
        thread = self._thread
        if not thread.calls or thread.calls[-1].name != name:
            return  # There was no `begin`, as when an earlier hook raised.
        entered, call = self._now(), thread.calls.pop()
        duration = max(entered - thread.hook_time - call.start, 0.0)
        if thread.calls:
            thread.calls[-1].child_time += duration
        observation = self._observation
        stats = observation._modules.get(name) or observation._modules.setdefault(name, ModuleTime(name))
        stats.calls += 1
        stats.own_time += max(duration - call.child_time, 0.0)
        if all(outer.name != name for outer in thread.calls):  # A module may call itself.
            stats.total_time += duration
        if duration > self._slowest.get(name, -1):
            self._slowest[name], stats.input_shapes, stats.input_dtypes = duration, call.shapes, call.dtypes
        outputs = list(arrays_in(output, self._torch.Tensor))
        self._gradients.assign(outputs, name)
        if observation.first_nonfinite is None and any(map(has_nonfinite, outputs)):
            observation.first_nonfinite = name
        thread.hook_time += perf_counter() - entered

    def _now(self) -> float:
        if hasattr(backend := devices.backend(), "synchronize"):
            backend.synchronize()
        return perf_counter()


def _shape(tensor: Any) -> tuple[int | None, ...]:
    if tensor.is_nested:  # Only the first axis has a single size.
        return tensor.size(0), *[None] * (tensor.dim() - 1)
    return tuple(tensor.shape)
