"""Kernels for NVIDIA GPUs. They sample the reference kernels' chains, rounding ties aside."""

import jax
import jax.numpy as jnp

from boltz.core.structures import Dense, Layered, Structure
from boltz.kernels import dense, layered
from boltz.kernels.gpu import split
from boltz.kernels.kernel import Kernel, Setting


def supports(structure: Structure) -> bool:
    """Real units are left out, because their states are not exact in bfloat16."""
    return isinstance(structure, Dense | Layered) and not structure.space.has_reals


def kernel(structure: Structure, setting: Setting, *, interpret: bool) -> Kernel:
    """For a structure that it `supports`. With `interpret` it runs on any device."""
    if isinstance(structure, Layered):
        inner = layered.kernel(structure, setting, split.couple_layer(structure))
    else:
        assert isinstance(structure, Dense)
        if structure.space.has_groups or not (interpret or can_fuse()):
            inner = dense.kernel(structure, setting, split.Factor.of)
        else:
            from boltz.kernels.gpu import fused  # Pallas is slow to import

            inner = fused.kernel(structure, setting, interpret)
    return Kernel(
        lambda states: inner.pack(states.astype(jnp.bfloat16)),
        lambda layout: inner.unpack(layout).astype(jnp.float32),
        inner.sweep,
    )


def can_fuse() -> bool:
    """Only Hopper has the fused sweep's `wgmma`. A host without GPUs lowers for Hopper."""
    gpus = [device for device in jax.local_devices() if device.platform == "gpu"]
    return all(getattr(gpu, "compute_capability", None) == "9.0" for gpu in gpus)
