"""Where the time goes: in the model, in reads that stall a device, or in the loader."""

from meters.profiling._loader import benchmark_loader
from meters.profiling._observe import observe
from meters.profiling._syncs import find_syncs

__all__ = ["benchmark_loader", "find_syncs", "observe"]
