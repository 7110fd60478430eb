"""Contacts and the effects of mutations, from a model of aligned protein or RNA sequences.

>>> import numpy as np, boltz
>>> bias = np.log([[1, 4, 2, 1, 1], [1, 1, 1, 1, 1]])
>>> model = boltz.Potts.from_arrays(weights=np.zeros((2, 5, 2, 5)), bias=bias)
>>> np.exp(mutations(model, "AC", ["A1C", "A1G:C2U"], alphabet="rna").score).round(3)
array([0.5 , 0.25])
"""

import dataclasses
import os
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from boltz.core import checks
from boltz.core.errors import InputError
from boltz.core.files import expanded
from boltz.core.pairs import less_average_product
from boltz.data.load import load_table, schema_of
from boltz.data.options import Options
from boltz.data.proteins import Focus, read_focus
from boltz.interop import potts
from boltz.interop.assays import Correlation, spearman
from boltz.interop.mutants import Mutations, mutations
from boltz.models.potts import norms_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = [
    "Contacts",
    "Correlation",
    "Focus",
    "Mutations",
    "Precision",
    "contact_map",
    "contact_scores",
    "contacts",
    "focus",
    "mutations",
    "precision",
    "spearman",
]

SEPARATION = 5  # nearer residues touch in any chain
CUTOFF = 8.0  # Å


def focus(
    model: Any, alignment: str | os.PathLike[str], name: str | None = None, **options: Any
) -> Focus:
    """A sequence of an alignment, with the number of its residue at each of the model's sites.

    A gap has no number, and an insert's residues count. An ID that ends in /39-91 counts from 39,
    one in /91-39 counts down, and one with no range counts from 1. A sequence whose residues do not
    fill its range is refused, since its inserts were removed. With no range, that cannot be seen.

    Args:
        model: A model of the alignment.
        alignment: A FASTA, A2M, A3M, Stockholm or .aln file, or a folder of splits. Any will do
            that has the sequence aligned to the model's sites.
        name: The ID. So long as one sequence fits, it may lack its range or version, differ in
            case, or be one part of `sp|P00974|BPT1_BOVIN`. None gives the first sequence, numbered
            by the sites from 1.
        **options: `format`, `variable` and `encoding`, as for `load_data`.

    Returns:
        The `focus` for `contacts`, or the `wild_type` for `mutations`.
    """
    path, name = expanded(alignment), None if name is None else str(name)
    return read_focus(path, name, Options.of(options, like=schema_of(model)))


@dataclasses.dataclass(frozen=True, eq=False)
class Contacts:
    """Pairs, best first. Each attribute is an array with an entry for each.

    Attributes:
        i: The lower number of the two: a site from 1, or a residue of the focus.
        j: The higher number.
        score: See `contact_scores`.
        lower: The lower end of its bootstrap interval, or None for a model with no replicas.
        upper: The upper end.
    """

    i: np.ndarray
    j: np.ndarray
    score: np.ndarray
    lower: np.ndarray | None = None
    upper: np.ndarray | None = None


def contact_scores(model: Any, *, alphabet: str | None = None) -> np.ndarray:
    """How strongly each two sites of a Potts model are coupled.

        Sᵢⱼ = Fᵢⱼ − Σₖ Fᵢₖ · Σₖ Fₖⱼ / Σₖₗ Fₖₗ

    Fᵢⱼ is the Frobenius norm of the couplings of two sites (Ekeberg et al. 2013), which noise
    raises. They are put in the zero-sum gauge over all states, and then the gap's are left out, as
    in adabmDCA. The second term is the average-product correction (Dunn, Wahl and Gloor 2008). A
    pair that a sparse model does not couple scores about zero, and has no part in the correction.

    Args:
        model: A Potts model.
        alphabet: For a model that has none. With no alphabet, no state is a gap.

    Returns:
        float64 [sites, sites], with a zero diagonal.
    """
    letters = potts.alphabet_of(model, alphabet) or ""
    pairs, blocks, bias = potts.arrays_of(model, "Ranking contacts")
    gap = [letters.index(gap) for gap in "-." if gap in letters][:1]
    norms = norms_of(pairs, blocks, np.delete(np.arange(bias.shape[1]), gap))
    return less_average_product(norms, None if pairs.complete else pairs.numbers == len(pairs))


def contacts(
    model: Any,
    *,
    focus: Focus | None = None,
    min_separation: int = 1,
    level: float = 0.9,
    alphabet: str | None = None,
) -> Contacts:
    """The pairs of sites of a Potts model, in the order of their `contact_scores`.

    Args:
        model: With `replicas`, each score gets an interval.
        focus: From `proteins.focus`. Sites are then numbered by its residues, and those at which
            it has a gap are left out. The scores stay the same.
        min_separation: The least j − i. 5 leaves out the neighbours along the chain.
        level: That of the intervals.
        alphabet: For a model that has none.

    Returns:
        The pairs and their scores, best first.
    """
    least = checks.whole("min_separation", min_separation, 1)
    scores = potts.with_bounds(model, lambda x: contact_scores(x, alphabet=alphabet), level)
    if not potts.arrays_of(model, "Ranking contacts")[1].any():
        raise InputError(
            "Every coupling of this model is zero, so it has learned nothing by which to rank "
            "contacts. Train it for longer, on more sequences, or with a smaller l1 or group_l1."
        )
    count = len(scores[0])
    if focus is not None and (not isinstance(focus, Focus) or len(focus.numbers) != count):
        raise InputError(
            f"focus is {focus!r:.60}, but must be what proteins.focus(model, alignment, ID) "
            "returns for this model."
        )
    numbered = enumerate(range(1, count + 1) if focus is None else focus.numbers)
    ordered = sorted((number, site) for site, number in numbered if number is not None)
    numbers, sites = np.array(ordered, int).reshape(-1, 2).T
    first, second = np.nonzero(numbers - numbers[:, None] >= least)
    if not len(first):
        raise InputError(
            f"No two of the {len(sites)} numbered sites are {least} or more apart. Lower "
            "--min_separation, or choose another focus."
        )
    order = np.argsort(-scores[0][sites[first], sites[second]], kind="stable")
    first, second = first[order], second[order]
    found: list[Any] = [x if x is None else x[sites[first], sites[second]] for x in scores]
    return Contacts(numbers[first], numbers[second], *found)


class Precision(NamedTuple):
    """What `precision` returns.

    Attributes:
        within: How many of the pairs are within the cutoff.
        known: How many have a known distance.
        top: How many were judged.
    """

    within: int
    known: int
    top: int


def precision(
    contacts: Contacts, distances: Any, *, top: int | None = None, cutoff: float = CUTOFF
) -> Precision:
    """How many of the best pairs with j − i > 4 are in contact.

    Args:
        contacts: What `contacts` returns.
        distances: A file, a frame or an array with a row for each pair: first its two numbers, as
            `contacts` has them, and last its distance. Columns headed i, j and distance may be
            anywhere.
        top: How many pairs to judge. By default, as many as there are sites.
        cutoff: The greatest distance of a contact, in Å.

    Returns:
        Three counts, of which `within / known` is the precision.
    """
    best = _distances_of(contacts, distances)[_best(contacts, top)]
    close = best <= checks.positive("cutoff", cutoff)
    return Precision(int(close.sum()), int(np.isfinite(best).sum()), len(best))


def contact_map(
    contacts: Contacts, distances: Any = None, *, top: int | None = None, cutoff: float = CUTOFF
) -> "Figure":
    """A picture with every score above the diagonal, and the best pairs with j − i > 4 below it.

    Args:
        contacts: What `contacts` returns.
        distances: As for `precision`. The known contacts are then shaded, and each of the best
            pairs is marked as right or wrong.
        top: How many pairs to mark. By default, as many as there are sites.
        cutoff: The greatest distance of a contact, in Å.

    Returns:
        A Matplotlib figure.
    """
    from matplotlib.figure import Figure

    i, j, best = contacts.i, contacts.j, _best(contacts, top)
    low, high = int(i.min()), int(j.max())
    extent = (low - 0.5, high + 0.5, high + 0.5, low - 0.5)
    cells = np.full((high - low + 1,) * 2, np.nan, np.float32)
    figure = Figure((7.2, 6.8), dpi=150, layout="constrained")
    axes = figure.subplots()
    kinds = [(f"best, with j − i > {SEPARATION - 1}", best, "#2166ac", "o")]
    if distances is not None:
        apart, cutoff = _distances_of(contacts, distances), checks.positive("cutoff", cutoff)
        known = cells.copy()
        known[j - low, i - low] = np.where(apart <= cutoff, 0.2, np.nan)
        axes.imshow(known, "Greys", vmin=0, vmax=1, extent=extent, interpolation="nearest")
        axes.scatter([], [], 36, "#e2e2e2", marker="s", label=f"known within {cutoff:g} Å")
        kinds = [
            ("right", best[apart[best] <= cutoff], "#2166ac", "o"),
            ("wrong", best[apart[best] > cutoff], "#d95f02", "X"),
            ("of unknown distance", best[np.isnan(apart[best])], "#555555", "D"),
        ]
    cells[i - low, j - low] = contacts.score
    # The neighbours along the chain would take the whole scale.
    strongest = max(contacts.score[best].max(initial=0), 0) or max(contacts.score.max(), 1e-9)
    image = axes.imshow(
        cells, "Purples", vmin=0, vmax=strongest, extent=extent, interpolation="nearest"
    )
    size = np.clip(380 / len(cells), 2.5, 8) ** 2
    for name, pairs, colour, marker in (kind for kind in kinds if len(kind[1])):
        label = f"{len(pairs)} {name}"
        axes.scatter(i[pairs], j[pairs], size, colour, marker=marker, linewidths=0, label=label)
    axes.axline((low, low), slope=1, color="#999999", linewidth=0.6)
    axes.set(xlabel="Position", ylabel="Position", xlim=extent[:2], ylim=extent[2:])
    axes.set_title("Scores above the diagonal, and the best pairs below it", size=11)
    axes.locator_params(integer=True)
    figure.colorbar(image, ax=axes, shrink=0.6, label="Score")
    if len(best) or distances is not None:
        figure.legend(loc="outside lower center", ncols=4, frameon=False, fontsize=9)
    return figure


def _best(contacts: Contacts, top: int | None) -> np.ndarray:
    sites = len(np.union1d(contacts.i, contacts.j))
    count = sites if top is None else checks.whole("top", top, 1)
    return np.flatnonzero(contacts.j - contacts.i >= SEPARATION)[:count]


def _distances_of(contacts: Contacts, distances: Any) -> np.ndarray:
    """[pairs]: NaN for those that are not listed, and the least for one that is listed twice."""
    source, rows = _listed(distances)
    if (rows[:, :2].min(), contacts.i.min()) == (0, 1) and rows[:, :2].max() < contacts.j.max():
        raise InputError(
            f"{source} counts its positions from 0, but the pairs run from 1 to "
            f"{contacts.j.max()}. Add 1 to both of its numbers."
        )
    rows = rows[np.argsort(-rows[:, 2])]
    known = {(min(i, j), max(i, j)): x for i, j, x in rows.tolist() if x == x}
    pairs = zip(contacts.i.tolist(), contacts.j.tolist(), strict=True)
    found = np.array([known.get(pair, np.nan) for pair in pairs])
    if np.isnan(found).all():
        raise InputError(
            f"{source} has none of the pairs, whose numbers run from {contacts.i.min()} to "
            f"{contacts.j.max()}. Number both alike: by sites from 1, or by the focus's residues."
        )
    return found


def _listed(distances: Any) -> tuple[str, np.ndarray]:
    """What to call the table, and its [rows, 3]: i, j and the distance."""
    try:
        table = load_table(distances, {"id": ""})  # since i may count the rows
    except InputError:
        table = load_table(distances, {})  # which sets aside an index that has no name
    source = table.source if isinstance(distances, str | os.PathLike) else "distances"
    rows, names = np.asarray(table.values, np.float64), table.schema.names or ()
    named = {name.lower(): column for column, name in enumerate(names)}
    ends = [named["i"], named["j"]] if named.keys() >= {"i", "j"} else [0, 1]
    chosen = [*ends, named.get("distance", named.get("dist", rows.shape[1] - 1))]
    if rows.shape[1] >= 3 and len({*chosen} - table.schema.levels.keys()) == 3:
        rows = rows[:, chosen]
        if {*rows[:, 2].tolist()} <= {0, 1}:
            raise InputError(
                f"{source} has only 0 and 1 for its distances, as a list of contacts does. Give "
                "the distances themselves."
            )
        if (rows[:, :2] == np.round(rows[:, :2])).all() and not (rows[:, 2] < 0).any():
            return source, rows
    raise InputError(
        f"{source} is not a table of distances. Give a row for each pair, with its two whole "
        "numbers first and its distance last, or head those columns i, j and distance."
    )
