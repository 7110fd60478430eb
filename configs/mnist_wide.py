"""An RBM with 1,000 hidden units on binarised MNIST."""

from ml_collections import ConfigDict

import boltz


def get_config() -> ConfigDict:
    config = boltz.default_config()
    config.data = "binarized_mnist"
    config.model.family = "rbm"
    config.model.num_hidden = 1000
    config.train.minutes = 30.0
    config.train.dream_sweeps = 5
    config.train.learning_rate = 0.009
    config.train.weight_decay = 1e-4
    config.train.validations = 1
    config.train.keep = "last"
    return config
