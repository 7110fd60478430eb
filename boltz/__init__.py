"""Boltzmann machines in JAX: p(x) ∝ exp G(x), learned as day statistics minus dream statistics."""

import lazy_loader

__version__ = "0.1.0"

# The names are in __init__.pyi. Each is imported on its first use, so that `boltz --help` and the
# readers do not wait for JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
