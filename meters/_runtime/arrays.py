"""Tensors and NumPy arrays, taken in without waiting for an accelerator."""

import reprlib
import sys
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from meters._runtime import devices

# A NumPy array or a tensor. torch may not be installed, so no annotation can name it.
Array: TypeAlias = Any
HostArray: TypeAlias = NDArray[Any]


def loaded_torch() -> Any:
    """The torch module. Only for code that already holds a tensor."""
    return sys.modules["torch"]


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_remote(tensor: Any) -> bool:
    """Whether reading the tensor would wait for a device."""
    return not tensor.is_cpu


def is_host_tensor(value: Any) -> bool:
    """Whether it is a dense tensor on the CPU, and of no subclass."""
    torch = sys.modules.get("torch")
    return (
        torch is not None
        and type(value) is torch.Tensor
        and value.layout is torch.strided
        and not is_remote(value)
    )


def is_pending(value: object) -> bool:
    return is_tensor(value) and is_remote(value)


def as_array(name: str, value: Any) -> Array:
    """The argument called `name` as a detached tensor or an array of real numbers. No copy is promised."""
    if is_tensor(value):
        if hasattr(value, "placements"):
            value = _whole_dtensor(name, value)
        if value.is_complex() or value.layout is not loaded_torch().strided:
            raise TypeError(
                f"{name} must be a dense tensor of real numbers, not {value.dtype}, {value.layout}"
            )
        return value.detach() if value.requires_grad else value
    if isinstance(value, list | tuple) and any(map(is_tensor, value)):
        raise TypeError(f"{name} is a sequence of tensors; pass one tensor, such as torch.stack({name})")
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ValueError(f"{name} can't be read as an array: {error}") from None
    if array.dtype.kind not in "fiub":
        raise TypeError(f"{name} must be a number, an array or a tensor, not {reprlib.repr(value)}")
    return array


def _whole_dtensor(name: str, tensor: Any) -> Any:
    if not all(placement.is_replicate() for placement in tensor.placements):
        raise TypeError(f"{name} is a DTensor spread over ranks; pass {name}.full_tensor()")
    return tensor.detach().to_local()


def is_float(array: Array) -> bool:
    return bool(array.dtype.kind == "f" if isinstance(array, np.ndarray) else array.is_floating_point())


def to_numpy(array: Array) -> HostArray:
    """An array or a CPU tensor for NumPy, shared where possible. Floats narrower than 32 bits widen."""
    if isinstance(array, np.ndarray):
        return array.astype(np.float32) if array.dtype == np.float16 else array
    if array.itemsize < 4 and array.is_floating_point():
        array = array.float()
    result: HostArray = array.numpy()
    return result


def snapshot(array: Array) -> Array:
    """A copy that later writes don't reach: an array, or a tensor that stays on its device until `fetch`."""
    if is_pending(array):
        devices.note_use(array.device.type)
        # Cloned: CUDA graphs and in-place ops reuse this buffer.
        return array.clone()
    return to_numpy(array).copy()


def beside(array: Array, tensor: Any) -> Any:
    """`array` as a tensor on the device of `tensor`, sent without waiting."""
    if is_tensor(array) and array.device == tensor.device:
        return array
    # Copied first: the caller may reuse pinned memory while the transfer is still queued.
    own = array.clone() if is_tensor(array) else loaded_torch().from_numpy(array.copy())
    return own.to(tensor.device, non_blocking=True)


def fetch(tensors: Sequence[Any]) -> list[HostArray]:
    """Bring tensors to the host, in one transfer for each device and dtype."""
    groups = defaultdict(list)
    for index, tensor in enumerate(tensors):
        groups[tensor.device, tensor.dtype].append(index)
    arrays = {}
    for indices in groups.values():
        flat = to_numpy(loaded_torch().cat([tensors[index].reshape(-1) for index in indices]).cpu())
        start = 0
        for index in indices:
            end = start + tensors[index].numel()
            # Copied: a view that a metric keeps would keep the whole transfer alive.
            arrays[index] = flat[start:end].reshape(tuple(tensors[index].shape)).copy()
            start = end
    return [arrays[index] for index in range(len(tensors))]
