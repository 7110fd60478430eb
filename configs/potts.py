"""A Potts model for an alignment, or any table of category codes. The data sets its size.

A small one learns by its likelihood, and a large one by L-BFGS on its pseudolikelihood.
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
