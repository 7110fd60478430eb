"""An RBM with Gaussian visible units, for any table of measurements. Give it with --data."""

from ml_collections import ConfigDict

import boltz


def get_config() -> ConfigDict:
    config = boltz.default_config()
    config.data = ""
    config.model.family = "rbm"
    config.model.units = "gaussian"
    return config
