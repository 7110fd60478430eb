"""An RBM for the 28 × 28 silhouettes of Caltech 101 (Marlin et al. 2010). Give it their file."""

from ml_collections import ConfigDict

import boltz


def get_config() -> ConfigDict:
    config = boltz.default_config()
    config.data = ""
    config.model.family = "rbm"
    config.model.num_hidden = 1000
    config.train.minutes = 4.0
    config.train.dream_sweeps = 5
    config.train.learning_rate = 0.006
    config.train.weight_decay = 3e-3
    config.train.validations = 1
    config.train.keep = "last"
    return config
