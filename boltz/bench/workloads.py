"""The workloads: a model, its chains, and who competes on it."""

import importlib
import importlib.metadata
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax

from boltz.bench import baselines, cases, machine, training
from boltz.bench.contender import Contender, gibbs, own_backends
from boltz.bench.peers import PEERS

_ABSENT = "it is not installed"


class Recipe(NamedTuple):
    case: Callable[..., cases.Case]
    chains: float  # as a multiple of the RBM's
    baselines: Callable[[Any], dict[str, Contender]] | None = None
    peers: tuple[str, ...] = ()


SWEEPS = {
    "rbm": Recipe(cases.rbm, 1, baselines.rbm, ("scikit-learn", "pytorch")),
    "fully_connected": Recipe(
        cases.fully_connected, 1, baselines.fully_connected, ("dwave-samplers",)
    ),
    "lattice": Recipe(cases.lattice, 1 / 4, None, ("thrml", "hamon", "dwave-samplers")),
    "potts": Recipe(cases.potts, 4, baselines.potts, ("adabmDCA",)),
}
RECIPES = {**SWEEPS, "training_step": Recipe(cases.rbm, 1)}


class Workload(NamedTuple):
    name: str
    description: str
    model: Any
    states: jax.Array  # [chains, units]
    num_sweeps: int  # in each call
    contenders: dict[str, Contender]
    left_out: dict[str, str]  # peers, each with the reason
    settle: bool  # whether timing starts from settled chains, and not from `states`
    sweeps_per_step: int | None = None


def num_chains(name: str, chains: int) -> int:
    """How many a workload has when the RBM has `chains`."""
    return int(RECIPES[name].chains * chains)


def check_fits(name: str, chains: int, scale: float | None = None) -> None:
    cases.check_fits(RECIPES[name].case.__name__, num_chains(name, chains), scale)


def build(name: str, chains: int, num_sweeps: int) -> Workload:
    recipe = RECIPES[name]
    case = recipe.case(num_chains(name, chains))
    if name not in SWEEPS:
        return _training_step(name, case)
    contenders = {who: gibbs(case.model, backend) for who, backend in own_backends().items()}
    contenders |= recipe.baselines(case.model) if recipe.baselines else {}
    peers, left_out = invite(recipe.peers, case.model)
    return Workload(name, *case[:3], num_sweeps, contenders | peers, left_out, settle=name != "rbm")


def _training_step(name: str, case: cases.Case) -> Workload:
    per_step = training.SWEEPS_PER_STEP
    return Workload(
        name,
        f"{per_step} sweeps and {len(case.states):,} rows a step; {case.description}",
        case.model,
        case.states,
        num_sweeps=per_step * training.STEPS_PER_CALL,
        contenders=training.contenders(case),
        left_out={},
        settle=False,
        sweeps_per_step=per_step,
    )


def excused(reasons: dict[str, str]) -> dict[str, Any]:
    """A report's entries for the peers that took no part."""
    return {
        "absent": [name for name, reason in reasons.items() if reason == _ABSENT],
        "left_out": {name: reason for name, reason in reasons.items() if reason != _ABSENT},
    }


def failure(error: Exception) -> str:
    # TorchScript puts a whole traceback before the cause.
    cause = str(error).strip().rpartition("\n")[2]
    return f"it failed with {type(error).__name__}: {cause[:200]}"


def invite(names: Iterable[str], model: Any) -> tuple[dict[str, Contender], dict[str, str]]:
    """The peers that can compete, and why each of the others cannot."""
    found = {name: _peer(name, model) for name in names}
    reasons = {name: x for name, x in found.items() if isinstance(x, str)}
    return {name: x for name, x in found.items() if isinstance(x, Contender)}, reasons


def _peer(name: str, model: Any) -> Contender | str:
    peer = PEERS[name]
    if peer.cpu_only and not machine.on_cpu():
        return "it runs only on a CPU"
    try:
        importlib.import_module(peer.module)
        contender = peer.build(model)
        version = importlib.metadata.version(peer.package)
    except Exception as error:  # another library's code, in any version
        missing = error.name if isinstance(error, ModuleNotFoundError) else None
        return _ABSENT if f"{peer.module}.".startswith(f"{missing}.") else failure(error)
    return contender._replace(note=f"version {version}; {contender.note}")
