"""Boltzmann machines in JAX: p(x) ∝ exp G(x), learned as day statistics minus dream statistics."""

import importlib.util
import os

import lazy_loader

__version__ = "0.1.0"

# The names are in __init__.pyi. Each is imported on its first use, so that `boltz --help` and the
# readers do not wait for JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# On a recent GPU, XLA would compile and time dozens of Triton kernels for each matrix product. That
# takes minutes, and gains nothing here over cuBLAS. XLA reads its flags once, as it starts.
if importlib.util.find_spec("jax_plugins") and "triton_gemm" not in os.getenv("XLA_FLAGS", ""):
    os.environ["XLA_FLAGS"] = f"--xla_gpu_enable_triton_gemm=false {os.getenv('XLA_FLAGS', '')}"
