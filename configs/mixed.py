"""An RBM for a table of bits, categories and measurements. Each column's values set its type."""

from ml_collections import ConfigDict

import boltz


def get_config() -> ConfigDict:
    config = boltz.default_config()
    config.data = "labelled_digits"
    config.model.family = "rbm"
    config.model.units = "mixed"
    return config
