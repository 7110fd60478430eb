"""For the 28 × 28 silhouettes of Caltech 101 (Marlin et al. 2010). Give it their file as --data.

That is caltech101_silhouettes_28_split1.mat.

Couplings between neighbouring pixels let an outline drift, where an RBM's hidden units would pin
it. The chains then mix far better, though the estimate of the likelihood may not be reliable.
"""

from ml_collections import ConfigDict

import boltz


def get_config() -> ConfigDict:
    config = boltz.default_config()
    config.data = ""
    config.model.family = "semi_rbm"
    config.model.num_hidden = 200
    config.train.minutes = 8.0
    config.train.dream_sweeps = 16
    config.train.learning_rate = 0.01
    config.train.weight_decay = 1.0
    config.train.receptive_field = 9
    config.train.validations = 8
    config.train.keep = "last"
    return config
