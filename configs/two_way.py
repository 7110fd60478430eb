"""A directed base, times a second model that reads the columns the other way."""

from ml_collections import ConfigDict

import boltz


def get_config() -> ConfigDict:
    config = boltz.default_config()
    config.data = "digits"
    config.model.family = "two_way"
    return config
