"""The commands that read a model's couplings: `couplings`, and for proteins and RNA `contacts`,
`mutations` and `convert`."""

import logging
import re
from pathlib import Path
from typing import Any, TypeGuard

from absl import flags

from boltz.cli import command, common, output
from boltz.core.errors import InputError
from boltz.core.files import AnyPath, existing, expanded, located, replacing
from boltz.data import readers
from boltz.data.files import start_of
from boltz.data.options import OPTIONS
from boltz.data.proteins import Focus, Mutants

_UNUSED = OPTIONS.keys() - {"format", "variable", "encoding"}
_PICTURES = (".png", ".pdf", ".svg")
_SOFTWARE = "boltz contacts"  # a PNG names the program that wrote it

_log = logging.getLogger("boltz")


def _define_couplings(values: flags.FlagValues) -> None:
    flags.DEFINE_string("model", None, "A work directory or a model file.", values, required=True)
    common.define_output(values)
    flags.DEFINE_bool("strengths", False, "A line for each pair of columns, not each term.", values)
    flags.DEFINE_float("level", 0.9, "Of the intervals, if there are replicas.", flag_values=values)
    flags.DEFINE_integer("seed", 0, "Fixes whatever is drawn.", 0, None, values)


@command(
    "boltz couplings --model=DIR|FILE --output=F.csv|.tsv|.xlsx [--strengths] [--level=0.9]",
    _define_couplings,
)
def couplings(values: flags.FlagValues, _: list[str]) -> None:
    """Writes one strength for each pair of columns, or the terms of bits, spins or sites."""
    from boltz.interop.couplings import table as table_of
    from boltz.kernels.random import key_of
    from boltz.runs import model_file

    path = output.path_of(values, "output", (".csv", ".tsv", ".xlsx"))
    model = model_file.load(values.model)
    common.check_level(values, model)
    table = table_of(model, level=values.level, by_column=values.strengths, key=key_of(values.seed))
    common.require_learning(values.model, model, "couplings")
    output.write_cells(path, table.num_rows, (table.header, table.blocks))
    if "term" in table.header:
        _describe_terms(table.header, f"Wrote {table.num_rows:,} terms to {path}", model)
    else:
        print(f"Wrote the strengths of {table.num_rows:,} pairs of columns to {path}.")
    if table.strengths is not None:
        _describe_strengths(table.strengths)
    if model.replicas is not None:
        alike = getattr(model.replicas, "resampled", None) == "none"
        kind = "replicas that differ only by their seeds" if alike else "bootstrap replicas"
        print(f"Intervals: {100 * values.level:g}%, from {len(model.replicas)} {kind}.")


def _describe_terms(header: list[str], wrote: str, model: Any) -> None:
    form = "in the zero-sum gauge, with sites counted from 1"
    if "spin" in header:
        form = "for 0/1 units (binary) and for -1/+1 units (spin), counted from 0"
    print(f"{wrote}, {form}. p(x) is proportional to exp(their sum).")
    if "active" in header:
        print(
            f"Gauge: the potential is zero for {'0, 1 and 2' if model.pairs else '0 and 1'} active."
        )
    print("For a table with one line for each pair of columns, add --strengths.")


def _describe_strengths(estimate: Any) -> None:
    print(
        "A strength is the partial correlation of two columns, given all the others. It has no "
        "sign if either is unordered."
    )
    if estimate.method == "exact":
        print(f"Method: exact, {estimate.detail}.")
        return
    error = max((estimate.upper - estimate.value).max(), (estimate.value - estimate.lower).max())
    print(f"Method: {estimate.detail}. Monte Carlo error: at most {error:.2g} (99%).")
    if not estimate.reliable:
        _log.warning("The strengths are not reliable: they may be off by more than that error.")


def _define_alignment(values: flags.FlagValues) -> None:
    common.define_model(values)
    common.define_output(values, "The table to write.")
    flags.DEFINE_string("focus", None, "The ID of the sequence whose residues are counted.", values)
    flags.DEFINE_string("data", None, "The alignment that has it. By default, the run's.", values)
    flags.DEFINE_float("level", 0.9, "That of the bootstrap intervals.", flag_values=values)
    _define_alphabet(values)
    common.define_reading(values, _UNUSED)


def _define_alphabet(values: flags.FlagValues) -> None:
    flags.DEFINE_string("alphabet", None, "For states that have no letters: protein, ...", values)


def _is_parameter_file(path: AnyPath) -> TypeGuard[Path]:
    """Whether it is text. A model file begins with the length of its header, and then a brace."""
    if not (isinstance(path, Path) and path.is_file()) or path.suffix == ".safetensors":
        return False
    return not re.match(rb"(?s).{4}\0{4}\{", start_of(path, 16))


def _alignment_model(values: flags.FlagValues) -> Any:
    """From a work directory, a model file or adabmDCA's parameter file."""
    from boltz.interop import adabmdca

    if _is_parameter_file(path := located(values.model)):
        model = adabmdca.read(path, alphabet=values.alphabet)
    else:
        model = common.model_of(values)
    common.check_level(values, model)
    return model


def _focus_of(values: flags.FlagValues, model: Any, source: str | None) -> Focus:
    """The sequence that --focus names, or else the first, of `source` or of the run's own data."""
    from boltz.interop import proteins

    path = source or _own_data(located(values.model))
    return proteins.focus(model, path, values.focus, **common.reading(values, _UNUSED))


def _own_data(model: AnyPath) -> Path:
    """The file or the folder, if it still holds what the run read."""
    from boltz.runs import sources

    if not (folder := sources.run_keeping(model)) or not (identity := folder.identity()):
        raise InputError(f"{model} names no data. Give the alignment with --data.")
    if (path := sources.data_of(folder)) is None:
        raise InputError(
            f"{model} was trained on {identity.values.get('data.name')}, but no file is found that "
            "is known to hold the same. Give the alignment with --data."
        )
    _log.info("Reading %s, which the model was trained on. See --data.", path)
    return path


def _score_columns(found: Any) -> dict[str, Any]:
    """A result's scores, and their bounds if it has any."""
    names = ("score",) if found.lower is None else ("score", "lower", "upper")
    return {name: getattr(found, name) for name in names}


def _intervals_in_words(values: flags.FlagValues, model: Any, found: Any) -> str:
    if found.lower is None:
        return ""
    return f", with {100 * values.level:g}% intervals from {len(model.replicas)} replicas"


def _define_contacts(values: flags.FlagValues) -> None:
    _define_alignment(values)
    flags.DEFINE_integer("min_separation", 1, "The least j - i to write.", 1, None, values)
    flags.DEFINE_string("map", None, "The picture, or none. By default, beside the output.", values)
    flags.DEFINE_string("distances", None, "Known distances: i, j, ..., distance.", values)
    flags.DEFINE_float("cutoff", 8.0, "The greatest distance of a contact.", flag_values=values)
    flags.DEFINE_integer("top", None, "The pairs to mark. By default, one a site.", 1, None, values)


@command(
    "boltz contacts --model=DIR|FILE --output=F.csv [--focus=ID] [--distances=FILE]",
    _define_contacts,
)
def contacts(values: flags.FlagValues, _: list[str]) -> None:
    """Ranks the pairs of sites of a Potts model by their coupling, and draws the contact map."""
    from boltz.interop import potts, proteins

    path = output.path_of(values, "output")
    picture = _picture(values, path)
    if values.data is not None and values.focus is None:
        _log.warning("--data has no effect without --focus, so the sites are numbered from 1.")
    model = _alignment_model(values)
    if potts.is_potts(model):  # any other is refused as such
        common.require_learning(values.model, model, "contacts")
    focus = None if values.focus is None else _focus_of(values, model, values.data)
    found = proteins.contacts(
        model,
        focus=focus,
        min_separation=values.min_separation,
        level=values.level,
        alphabet=values.alphabet,
    )
    if not (values.alphabet or (model.schema and model.schema.alphabet)):
        _log.info("The model has no alphabet, so no state is left out as a gap. See --alphabet.")
    options = {"top": values.top, "cutoff": values.cutoff}
    judged = values.distances and proteins.precision(found, values.distances, **options)
    output.columns(path, [("i", found.i), ("j", found.j), *_score_columns(found).items()])
    numbering = f"the residues of {focus.name}" if focus else "sites from 1"
    bounds = _intervals_in_words(values, model, found)
    print(f"Wrote {len(found.i)} pairs to {path}, numbered by {numbering}{bounds}.")
    if picture is not None:
        _save(proteins.contact_map(found, values.distances or None, **options), picture)
        print(f"Contact map: {picture}")
    if judged:
        unknown = judged.top - judged.known
        unjudged = f"; {unknown} have no distance" if unknown else ""
        print(
            f"Of the best {judged.top} pairs with j - i > 4, {judged.within} lie within "
            f"{values.cutoff:g} angstroms{unjudged}."
        )


def _picture(values: flags.FlagValues, table: Path) -> Path | None:
    if values.map is None:
        beside = table.with_suffix(".png")
        if beside.exists() and not _is_own_map(beside):
            raise InputError(
                f"The contact map would overwrite {beside}. Name its file with --map, or give "
                "--map=none."
            )
        values["map"].value = str(beside)
    if (given := values.map).lower() in ("", "none"):
        return None
    if Path(given).suffix.lower() not in _PICTURES:
        raise InputError(
            f"--map={given}: give none, or a file that ends in {', '.join(_PICTURES)}."
        )
    return output.path_of(values, "map", _PICTURES)


def _is_own_map(path: Path) -> bool:
    """Such a picture may be replaced unasked, so that the command can be repeated."""
    return path.is_file() and f"tEXtSoftware\0{_SOFTWARE}".encode() in start_of(path, 256)


def _save(figure: Any, path: Path) -> None:
    kind = path.suffix[1:].lower()
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        figure.savefig(file, format=kind, metadata={"Software": _SOFTWARE} if kind == "png" else {})


def _define_mutations(values: flags.FlagValues) -> None:
    _define_alignment(values)
    flags.DEFINE_string(
        "wild_type", None, "In place of --focus: aligned letters, or a file.", values
    )
    flags.DEFINE_multi_string("mutations", None, "Such as A12G,A12G:C15T, or a file.", values)
    flags.DEFINE_string("assay", None, "A column of that file, for Spearman's ρ.", values)
    flags.DEFINE_boolean("skip_unmodelled", None, "With no, every mutant needs a score.", values)


@command(
    "boltz mutations --model=DIR|FILE --output=F.csv [--focus=ID] [--mutations=A12G,...|FILE]",
    _define_mutations,
    takes_arguments=True,
)
def mutations(values: flags.FlagValues, arguments: list[str]) -> None:
    """Scores mutants by G(mutant) - G(wild type): those that are given, or else each single one."""
    from boltz.interop import mutants, proteins
    from boltz.kernels.random import key_of

    given = [*(values.mutations or ()), *arguments]
    path = output.path_of(values, "output", arguments=arguments)
    table = mutants.mutants_of(",".join(given)) if given else None
    if values.assay is not None and table is None:
        raise InputError("--assay names a column of measurements. Give its table as --mutations.")
    measured = table.numbers(values.assay) if table and values.assay is not None else None
    model = _alignment_model(values)
    if not _is_parameter_file(located(values.model)):  # which may be a mere profile
        common.require_learning(values.model, model, "scores of mutants")
    wild_type = _wild_type(values, model)
    found = proteins.mutations(
        model,
        wild_type,
        table,
        level=values.level,
        alphabet=values.alphabet,
        skip_unmodelled=values.skip_unmodelled,
        key=key_of(values.seed),
        effort=values.effort,
    )
    table = table or Mutants([[x] for x in found.mutant])
    kept = [] if path.suffix.lower() == ".npy" else _given_columns(table)
    output.columns(path, [*kept, *_score_columns(found).items()], table.dialect)
    name = wild_type.name if isinstance(wild_type, Focus) else "the wild type"
    numbering = "sites from 1" if values.focus is None else "its residues"
    bounds = _intervals_in_words(values, model, found)
    print(
        f"Wrote {len(found.mutant)} mutants of {name} to {path}, numbered by {numbering}{bounds}."
    )
    if found.unscored:
        print(f"{sum(found.unscored.values())} of them cannot be scored, and are left empty.")
    print(f"Method: {found.method}.")
    if measured is not None:
        print(f"Spearman's ρ against {values.assay}: {proteins.spearman(found, measured)}.")


def _given_columns(table: Mutants) -> list[tuple[str, Any]]:
    """Each is renamed if it would pass for a new one, as an earlier model's bounds would."""
    columns = []
    for name, cells in zip(table.header, zip(*table.rows, strict=True), strict=True):
        if name in ("score", "lower", "upper"):
            while name in table.header:
                name = f"given_{name}"
        columns.append((name, cells))
    return columns


def _wild_type(values: flags.FlagValues, model: Any) -> str | Focus:
    if values.wild_type is None:
        return _focus_of(values, model, values.data)
    if values.wild_type and existing(expanded(values.wild_type)) and values.data is None:
        return _focus_of(values, model, values.wild_type)
    if values.focus is not None or values.data is not None:
        raise InputError(
            "--wild_type takes the place of --focus and --data. Give one or the other."
        )
    if readers.format_by_suffix(Path(values.wild_type)):
        raise InputError(f"--wild_type={values.wild_type}: found no such file. Check the path.")
    return values.wild_type


def _define_convert(values: flags.FlagValues) -> None:
    flags.DEFINE_string("model", None, "A work directory, or a model or parameter file.", values)
    flags.DEFINE_string("output", None, "A .dat, .txt or .safetensors file.", values)
    _define_alphabet(values)


@command(
    "boltz convert --model=DIR|FILE|params.dat --output=params.dat|FILE.safetensors",
    _define_convert,
    takes_arguments=True,
)
def convert(values: flags.FlagValues, arguments: list[str]) -> None:
    """Writes a Potts model as adabmDCA's parameter file, or such a file as a model."""
    from boltz.interop import adabmdca, potts
    from boltz.runs import model_file

    paths = [x for x in (values.model, *arguments, values.output) if x is not None]
    if len(paths) != 2:
        raise InputError(f"Give one model and one output.\nUsage: {convert.usage}")
    values["model"].value, values["output"].value = paths
    source = located(values.model)
    if _is_parameter_file(source):
        path = output.path_of(values, "output", (".safetensors",))
        model_file.save(model := adabmdca.read(source, alphabet=values.alphabet), path)
    else:
        model = model_file.load(source)
        path = output.path_of(values, "output", (".dat", ".txt"))
        if potts.is_potts(model):  # any other is refused as such
            common.require_learning(values.model, model, "parameter file")
        adabmdca.write(model, path, alphabet=values.alphabet)
    print(f"Wrote {model.num_visible} sites of {model.columns.widths[0]} states to {path}")
