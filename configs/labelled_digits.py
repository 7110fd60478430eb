"""An RBM of the 8×8 digits with their labels: it classifies them, and dreams any class."""

from ml_collections import ConfigDict

import boltz


def get_config() -> ConfigDict:
    config = boltz.default_config()
    config.data = "labelled_digits"
    config.model.family = "rbm"
    return config
