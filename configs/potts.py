"""A Potts model, for the contacts of an alignment or for any table of category codes.

A small one learns by its likelihood, and a large one by L-BFGS on its pseudolikelihood, whose
samples are poorer. To design sequences, give --config.train.objective=likelihood.
"""

from ml_collections import ConfigDict

import boltz


def get_config() -> ConfigDict:
    config = boltz.default_config()
    config.data = "digits"
    config.read.reweight = "auto"
    config.model.family = "potts"
    config.train.pseudocount = 1e-4  # about one sequence of a large family
    return config
