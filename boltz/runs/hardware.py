"""What a job runs on, for its log."""

from collections.abc import Sequence
from typing import Any

from boltz.core.protocols import check_model
from boltz.kernels import backends


def describe(model: Any, devices: Sequence[Any]) -> str:
    """Such as "8 × NVIDIA H100 in 2 processes, with JAX kernels"."""
    count = f"{len(devices)} × " if len(devices) > 1 else ""
    processes = len({device.process_index for device in devices})
    spread = f" in {processes} processes" if processes > 1 else ""
    check_model(model)
    structure = model.structure()
    kernels = "no chains" if structure.normalised else backends.describe(structure)
    return f"{count}{devices[0].device_kind}{spread}, with {kernels}"
