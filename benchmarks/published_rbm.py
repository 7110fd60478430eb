"""Scores Salakhutdinov and Murray's (2008) RBM, for which they report −86.34, on MNIST's test set.

python benchmarks/published_rbm.py WEIGHTS.npz [SEED ...]

The file has the arrays `weights`, `visible_bias` and `hidden_bias`.
"""

import sys

import jax
import numpy as np

import boltz


def main(path: str, *seeds: str) -> None:
    model, rows = boltz.RBM.from_arrays(**np.load(path)), boltz.load_data("binarized_mnist").test
    for seed in map(int, seeds or [0]):
        print(seed, boltz.log_likelihood(model, rows, jax.random.key(seed)), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
