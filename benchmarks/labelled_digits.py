"""Judges a model of the labelled digits beside scikit-learn, which the `bench` extra installs.

boltz train --config=labelled_digits --workdir=runs/labelled
python benchmarks/labelled_digits.py runs/labelled
"""

import sys

import jax
import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

import boltz

NUM_DREAMS = 1000


def main(workdir: str) -> None:
    model, data, key = boltz.load(workdir), boltz.load_data("labelled_digits"), jax.random.key(0)
    train, valid, test = ((x[:, :64], x[:, 64]) for x in (data.train, data.valid, data.test))
    fits = (LogisticRegression(C=c, max_iter=2000).fit(*train) for c in (0.1, 0.3, 1, 3, 10))
    logistic, judge = max(fits, key=lambda fit: fit.score(*valid)), SVC().fit(*train)

    unlabelled = np.column_stack([test[0], np.full(len(test[0]), np.nan)])
    guesses = boltz.complete(model, unlabelled, key).rows[:, 64]
    print(f"Test accuracy on {len(guesses)} rows: {np.mean(guesses == test[1]):.3f}")
    print(f"Logistic regression, with C = {logistic.C} by validation: {logistic.score(*test):.3f}")

    given = np.full((NUM_DREAMS, 65), np.nan)
    given[:, 64] = np.arange(NUM_DREAMS) % 10
    dreams = boltz.sample(model, key, NUM_DREAMS, given=given)
    agreed = judge.score(dreams[:, :64], given[:, 64])
    print(f"Dreams in the class asked for, by a support vector machine: {agreed:.3f}")
    print(f"That machine's own test accuracy: {judge.score(*test):.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
