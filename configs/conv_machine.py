"""For images: shared filters, some global hidden units, and couplings between neighbours."""

from ml_collections import ConfigDict

import boltz


def get_config() -> ConfigDict:
    config = boltz.default_config()
    config.data = "digits"
    config.model.family = "conv_machine"
    return config
