"""A Potts model for any table of category codes. The data sets its sites and states."""

from ml_collections import ConfigDict

import boltz


def get_config() -> ConfigDict:
    config = boltz.default_config()
    config.data = "digits"
    config.model.family = "potts"
    return config
