"""A large convolutional machine on binarised MNIST, in 100 minutes.

Its chains mix slowly, so expect an estimate of its likelihood that is not reliable.
"""

from ml_collections import ConfigDict

import boltz


def get_config() -> ConfigDict:
    config = boltz.default_config()
    config.data = "binarized_mnist"
    config.model.family = "conv_machine"
    config.model.layers = (96, 700)
    config.train.minutes = 100.0
    config.train.learning_rate = 0.015
    config.train.weight_decay = 0.006
    config.train.receptive_field = 20
    config.train.validations = 1  # the likelihood rises to the end, and each takes minutes
    config.train.keep = "last"
    return config
