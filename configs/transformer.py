"""A small transformer as the goodness, for sequences of bits or categories."""

from ml_collections import ConfigDict

import boltz


def get_config() -> ConfigDict:
    config = boltz.default_config()
    config.data = "digits"
    config.model.family = "transformer"
    return config
