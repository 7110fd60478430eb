"""The config keys that boltz knows, and their --config.KEY flags.

Those in `train` and `read` are declared with the settings of training and the options of reading.
"""

from collections.abc import Callable
from typing import Any

from absl import flags

from boltz.data.options import OPTIONS
from boltz.learning.settings import RULES, TYPES

DEFINERS: dict[type, Callable] = {
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    bool: flags.DEFINE_boolean,
    str: flags.DEFINE_string,
    object: flags.DEFINE_string,
}
AMOUNTS = ("weights", "counts")  # the options of reading whose keys are outside `read`

_FAMILIES = """The kind of model. A key that the family does not use is refused. Default: bm.
Boltzmann machines: bm (fully connected), rbm, semi_rbm, dbm, graph, conv_machine, potts, protein \
(an RBM of an alignment), maxent (pairs, triplets and synchrony).
A network as the goodness: mlp, conv, resnet, transformer.
Directed: fvsbn, neural_fvsbn, nade, made, pixel_cnn, gru. A product of those: experts.
Chosen by short trials: auto."""

_MODEL: dict[str, tuple[type, str]] = {
    "family": (str, _FAMILIES),
    "num_hidden": (
        int,
        "How many hidden units; for dbm, mlp and made, the width of the first layer. Default, for "
        "n columns: bm n/2, from 4 to 128; rbm and dbm 2n, from 16 to 500; semi_rbm n/2, from 16 "
        "to 128; mlp 2n, from 32 to 256; graph 0; neural_fvsbn 16; protein and gru 128; nade and "
        "made 500.",
    ),
    "layers": (
        object,
        "The widths of the layers, as in 500,100. Default: dbm num_hidden and a quarter of it; mlp "
        "num_hidden twice; made num_hidden; conv 16,64 and resnet 16,32 channels; transformer "
        "32,32; pixel_cnn 32,32,32,32, which must be equal; conv_machine 32,100, which are its "
        "filters and its global units.",
    ),
    "shape": (
        object,
        "Of an image or a lattice, as in 28,28. Default: that of the data's images, or else a "
        "square; for transformer, a line.",
    ),
    "units": (
        object,
        "The type of the columns, or a list with that of each: binary, spin, gaussian, "
        "categorical:N, levels:1..5, categorical (which counts the states outside the test split) "
        "or mixed (which gives each column the type that boltz inspect shows). Default: binary or "
        "spin for images and for conv, resnet, conv_machine, pixel_cnn and maxent; categorical for "
        "alignments and for potts, protein and gru; and else mixed, except that a column of bits "
        "with one stray entry is refused as a slip.",
    ),
    "hidden_units": (str, "binary or spin. Default: spin beside spins, and else binary."),
    "groups": (
        object,
        "One-hot groups of columns, each of which becomes one unit, as in 0-5,6-9,10+12; none; or "
        "detect. Default: those that boltz inspect shows; but none for graph, conv, resnet, "
        "conv_machine, pixel_cnn, gru, potts, protein and maxent.",
    ),
    "label": (object, "The column of the class. Default: the data's label, if it has one."),
    "inputs": (
        object,
        "Columns that are always given, as in 0-63. The model is then of the other columns, given "
        "those. Default: none.",
    ),
    "edges": (
        object,
        "For graph: a file with a pair of nodes in each row, counted from 0. A header must be "
        "words, since 0,1 is an edge. Default: a lattice.",
    ),
    "periodic": (bool, "For graph: whether the lattice wraps round. Default: true."),
    "num_edges": (
        int,
        "For potts: how many pairs of sites are coupled, which are those that share the most "
        "information. Default: all, up to 2²⁶ couplings, which is 552 protein sites.",
    ),
    "pairs": (bool, "For maxent: whether pairs are coupled. Default: true."),
    "synchrony": (
        bool,
        "For maxent: whether the number of active units has a potential. Default: false.",
    ),
    "triplets": (
        object,
        "For maxent: the triplets to couple. A list such as 0+1+2,3+4+5; a file of three columns, "
        "whose header must be words; or a number, for so many of those that are most often active "
        "together. Default: none.",
    ),
    "order": (
        object,
        "For fvsbn, neural_fvsbn, nade and made: the order in which the columns are drawn, as in "
        "64,0-63. Default: the data's, with any inputs first and the label last.",
    ),
    "base": (
        str,
        "For experts: their directed family. Default: gru for text, pixel_cnn for images, and else "
        "nade.\nFor mlp, conv, resnet and transformer: the run or the file of a trained directed "
        "model, which the network corrects. Default: none.",
    ),
    "num_experts": (
        int,
        "For experts: how many. num_hidden, layers and shape are then those of each. Default: 4.",
    ),
}


def _option(name: str) -> tuple[type, str]:
    return OPTIONS[name]["kind"], OPTIONS[name]["help"]


def _setting(name: str) -> tuple[type, str]:
    rules = RULES[name]
    choices = f" One of: {', '.join(rules['choices'])}." if "choices" in rules else ""
    return rules.get("flag", TYPES[name]), rules["meaning"] + choices


# The type and the help of each. An `object` is text as a flag, and may be a list or a number in a
# config file.
_DECLARED: dict[str, tuple[type, str]] = {
    "data": (str, "A named set, a file or a folder. Default: digits."),
    **{name: _option(name) for name in AMOUNTS},
    **{f"read.{name}": _option(name) for name in OPTIONS if name not in AMOUNTS},
    "seed": (int, "Fixes the first weights, the batches and the chains. Default: 0."),
    **{f"model.{name}": declared for name, declared in _MODEL.items()},
    **{f"train.{name}": _setting(name) for name in TYPES},
}
KEYS = {key: kind for key, (kind, _) in _DECLARED.items()}
# The keys that only a file can set.
CODE = ("model.build", "optimizer", "dream", "objective", "transform", "metrics", "trainable")


def define(values: flags.FlagValues) -> None:
    for key, (kind, meaning) in _DECLARED.items():
        DEFINERS[kind](f"config.{key}", None, meaning, flag_values=values)


def flagged(values: flags.FlagValues) -> dict[str, Any]:
    """The keys that were given as flags, and their values."""
    names = (name for name in values if name.startswith("config.") and values[name].present)
    return {name.removeprefix("config."): values[name].value for name in names}
