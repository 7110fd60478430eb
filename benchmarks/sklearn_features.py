"""Logistic regression on RBM features of MNIST: boltz's BernoulliRBM beside scikit-learn's.

BOLTZ_DATA=DIR python benchmarks/sklearn_features.py

DIR holds MNIST's four IDX files, gzipped. Both estimators get the same arguments and the same grey
levels / 255, in float32, on which scikit-learn is fastest. It also gets the number of BLAS threads
that suits it best. The script prints JSON, and exits 1 unless boltz is at least as accurate in less
time. Each of boltz's times includes its compilation.
"""

import argparse
import gzip
import json
import sys
import time
from typing import Any

import jax
import numpy as np
import sklearn
from sklearn import neural_network
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from boltz.bench import machine
from boltz.data.named import find
from boltz.interop.sklearn import BernoulliRBM

Split = tuple[np.ndarray, np.ndarray]
NUM_VALID = 10_000


def read(name: str, header: int) -> np.ndarray:
    if (path := find(name)) is None:
        sys.exit(f"{name} was not found. Set BOLTZ_DATA to a folder that holds it.")
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)


def split(prefix: str) -> Split:
    images = read(f"{prefix}-images-idx3-ubyte.gz", 16).reshape(-1, 28 * 28)
    return images / np.float32(255), read(f"{prefix}-labels-idx1-ubyte.gz", 8)


def best_threads(arguments: dict[str, Any], images: np.ndarray) -> int:
    """A second thread can slow scikit-learn's small products many times over."""

    def seconds(threads: int) -> float:
        with threadpool_limits(threads, "blas"):
            began = time.perf_counter()
            neural_network.BernoulliRBM(**{**arguments, "n_iter": 1}).fit(images[:3000])
            return time.perf_counter() - began

    return min({1, machine.num_cores()}, key=seconds)


def measure(rbm: Any, train: Split, held_out: Split, threads: int | None = None) -> dict[str, Any]:
    jax.clear_caches()
    began, cpu = time.perf_counter(), time.process_time()
    with threadpool_limits(threads, "blas"):
        features = rbm.fit_transform(train[0])
    seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
    classifier = LogisticRegression(max_iter=1000).fit(features, train[1])
    total = time.perf_counter() - began
    return {
        "accuracy": classifier.score(rbm.transform(held_out[0]), held_out[1]),
        "features_seconds": round(seconds, 1),
        "features_cpu_seconds": round(cpu, 1),
        "pipeline_seconds": round(total, 1),
    }


def compare(arguments: dict[str, Any], train: Split, held_out: Split) -> dict[str, Any]:
    ours = measure(BernoulliRBM(**arguments), train, held_out)
    threads = best_threads(arguments, train[0])
    theirs = measure(neural_network.BernoulliRBM(**arguments), train, held_out, threads)
    theirs["blas_threads"] = threads
    faster = all(ours[name] < theirs[name] for name in ("features_seconds", "pipeline_seconds"))
    passed = faster and ours["accuracy"] >= theirs["accuracy"]
    return {"arguments": arguments, "boltz": ours, "scikit-learn": theirs, "passed": passed}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--learning_rates", type=float, nargs="+", default=[0.06])
    parser.add_argument("--n_components", type=int, default=256)
    parser.add_argument("--n_iter", type=int, default=10)
    parser.add_argument("--random_state", type=int, default=0)
    parser.add_argument("--rows", type=int, help="train on only this many")
    parser.add_argument("--validate", action="store_true", help="hold out training rows instead")
    arguments = vars(parser.parse_args())
    rates, rows, validate = (arguments.pop(name) for name in ("learning_rates", "rows", "validate"))
    jax.config.update("jax_enable_compilation_cache", False)

    images, labels = split("train")
    held_out = (images[-NUM_VALID:], labels[-NUM_VALID:]) if validate else split("t10k")
    end = len(images) - NUM_VALID * validate
    train = images[:end][:rows], labels[:end][:rows]
    results = [compare({**arguments, "learning_rate": rate}, train, held_out) for rate in rates]
    report = {
        "training_rows": len(train[0]),
        "held_out": "validation" if validate else "test",
        "machine": {**machine.describe(), "scikit-learn": sklearn.__version__},
        "results": results,
    }
    print(json.dumps(report, indent=2))
    sys.exit(not all(result["passed"] for result in results))


if __name__ == "__main__":
    main()
