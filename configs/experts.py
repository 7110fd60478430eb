"""A product of directed models, each of which reads the columns in its own order."""

from ml_collections import ConfigDict

import boltz


def get_config() -> ConfigDict:
    config = boltz.default_config()
    config.data = "digits"
    config.model.family = "experts"
    return config
