"""For the effects of mutations, from an alignment: many small RBMs, whose scores are averaged.

The settings were chosen on an assay of β-lactamase. Contrastive divergence fits the neighbourhood
of real sequences, where mutants lie, but gives poor samples and no contacts: for those use the
config potts. Once a run has finished you can delete its checkpoints, which are most of its size.
"""

from ml_collections import ConfigDict

import boltz


def get_config() -> ConfigDict:
    config = boltz.default_config()
    config.data = ""
    config.read.reweight = "auto"
    config.model.family = "protein"
    config.train.steps = 700
    config.train.minutes = 10.0  # at most
    config.train.persistent = False
    config.train.dream_sweeps = 2
    config.train.day_sweeps = 1
    config.train.validations = 1
    config.train.keep = "last"
    config.train.bootstrap = 31
    config.train.resample = "none"
    return config
