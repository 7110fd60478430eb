"""Boltzmann machines in JAX: p(x) ∝ exp G(x), learned as day statistics minus dream statistics."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Names are imported on first use, so that `boltz --help` and the readers do not wait for JAX.
_HOMES = {
    "Bins": "core.bins",
    "BoltzmannMachine": "models.machine",
    "Categorical": "core.units",
    "ChangedCode": "core.errors",
    "Completion": "inference.completion",
    "ConvNet": "models.nets",
    "DBM": "models.dbm",
    "Dataset": "data.dataset",
    "Diagnosis": "inference.diagnostics",
    "DivergenceError": "core.errors",
    "Estimate": "core.estimate",
    "FVSBN": "models.fvsbn",
    "Gap": "evaluation.gap",
    "Gaussian": "core.units",
    "Gibbs": "samplers.gibbs",
    "GibbsWithGradients": "samplers.informed",
    "GraphMachine": "models.graph",
    "InputError": "core.errors",
    "Ladder": "core.ladder",
    "Langevin": "samplers.informed",
    "Levels": "core.units",
    "MADE": "models.made",
    "MLP": "models.nets",
    "MaxEnt": "models.maxent",
    "MixingWarning": "core.errors",
    "NADE": "models.nade",
    "NeuralFVSBN": "models.fvsbn",
    "Potts": "models.potts",
    "RBM": "models.rbm",
    "Run": "runs.job",
    "SampleQuality": "evaluation.quality",
    "Schema": "data.schema",
    "SemiRBM": "models.semi_rbm",
    "Tempering": "samplers.tempering",
    "TrainState": "learning.state",
    "Undirected": "models.undirected",
    "audit": "evaluation.audit",
    "complete": "inference.completion",
    "contrast": "learning.step",
    "day": "learning.phases",
    "day_dream_gap": "evaluation.gap",
    "default_config": "cli.config",
    "default_optimizer": "runs.fit",
    "detect_groups": "data.groups",
    "diagnose": "inference.diagnosis",
    "entropy": "evaluation.entropy",
    "expectation": "evaluation.averages",
    "features": "inference.completion",
    "fit": "runs.fit",
    "heat_capacity": "evaluation.heat",
    "init": "runs.fit",
    "interval": "evaluation.intervals",
    "load": "runs.model_file",
    "load_data": "data.load",
    "log_likelihood": "inference.likelihood",
    "log_partition": "inference.partition",
    "sample": "inference.sampling",
    "sample_quality": "evaluation.quality",
    "save": "runs.model_file",
    "score": "inference.likelihood",
    "show": "runs.report.show",
    "step": "learning.step",
    "sweep": "samplers.gibbs",
    "trace": "evaluation.traces",
}

if TYPE_CHECKING:
    from boltz.cli.config import default_config as default_config
    from boltz.core.bins import Bins as Bins
    from boltz.core.errors import ChangedCode as ChangedCode
    from boltz.core.errors import DivergenceError as DivergenceError
    from boltz.core.errors import InputError as InputError
    from boltz.core.errors import MixingWarning as MixingWarning
    from boltz.core.estimate import Estimate as Estimate
    from boltz.core.ladder import Ladder as Ladder
    from boltz.core.units import Categorical as Categorical
    from boltz.core.units import Gaussian as Gaussian
    from boltz.core.units import Levels as Levels
    from boltz.data.dataset import Dataset as Dataset
    from boltz.data.groups import detect_groups as detect_groups
    from boltz.data.load import load_data as load_data
    from boltz.data.schema import Schema as Schema
    from boltz.evaluation.audit import audit as audit
    from boltz.evaluation.averages import expectation as expectation
    from boltz.evaluation.entropy import entropy as entropy
    from boltz.evaluation.gap import Gap as Gap
    from boltz.evaluation.gap import day_dream_gap as day_dream_gap
    from boltz.evaluation.heat import heat_capacity as heat_capacity
    from boltz.evaluation.intervals import interval as interval
    from boltz.evaluation.quality import SampleQuality as SampleQuality
    from boltz.evaluation.quality import sample_quality as sample_quality
    from boltz.evaluation.traces import trace as trace
    from boltz.inference.completion import Completion as Completion
    from boltz.inference.completion import complete as complete
    from boltz.inference.completion import features as features
    from boltz.inference.diagnosis import diagnose as diagnose
    from boltz.inference.diagnostics import Diagnosis as Diagnosis
    from boltz.inference.likelihood import log_likelihood as log_likelihood
    from boltz.inference.likelihood import score as score
    from boltz.inference.partition import log_partition as log_partition
    from boltz.inference.sampling import sample as sample
    from boltz.learning.phases import day as day
    from boltz.learning.state import TrainState as TrainState
    from boltz.learning.step import contrast as contrast
    from boltz.learning.step import step as step
    from boltz.models.dbm import DBM as DBM
    from boltz.models.fvsbn import FVSBN as FVSBN
    from boltz.models.fvsbn import NeuralFVSBN as NeuralFVSBN
    from boltz.models.graph import GraphMachine as GraphMachine
    from boltz.models.machine import BoltzmannMachine as BoltzmannMachine
    from boltz.models.made import MADE as MADE
    from boltz.models.maxent import MaxEnt as MaxEnt
    from boltz.models.nade import NADE as NADE
    from boltz.models.nets import MLP as MLP
    from boltz.models.nets import ConvNet as ConvNet
    from boltz.models.potts import Potts as Potts
    from boltz.models.rbm import RBM as RBM
    from boltz.models.semi_rbm import SemiRBM as SemiRBM
    from boltz.models.undirected import Undirected as Undirected
    from boltz.runs.fit import default_optimizer as default_optimizer
    from boltz.runs.fit import fit as fit
    from boltz.runs.fit import init as init
    from boltz.runs.job import Run as Run
    from boltz.runs.model_file import load as load
    from boltz.runs.model_file import save as save
    from boltz.runs.report.show import show as show
    from boltz.samplers.gibbs import Gibbs as Gibbs
    from boltz.samplers.gibbs import sweep as sweep
    from boltz.samplers.informed import GibbsWithGradients as GibbsWithGradients
    from boltz.samplers.informed import Langevin as Langevin
    from boltz.samplers.tempering import Tempering as Tempering
else:
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'boltz' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"boltz.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
