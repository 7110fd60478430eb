"""An RBM with 500 hidden units on binarised MNIST, in four minutes."""

from ml_collections import ConfigDict

import boltz


def get_config() -> ConfigDict:
    config = boltz.default_config()
    config.data = "binarized_mnist"
    config.model.family = "rbm"
    config.model.num_hidden = 500
    config.train.minutes = 4.0
    config.train.batch_size = 256
    config.train.num_chains = 256
    config.train.dream_sweeps = 5
    config.train.learning_rate = 0.025
    config.train.weight_decay = 0.004
    config.train.receptive_field = 14
    config.train.validations = 4  # the likelihood rises to the end, so few are needed
    config.train.keep = "last"
    return config
