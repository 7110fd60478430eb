"""The commands that read a model's couplings: `couplings`, and for proteins and RNA `contacts`,
`mutations` and `convert`."""

import io
import logging
import re
from pathlib import Path
from typing import Any, TypeGuard

from absl import flags

from boltz.cli import command, common, output
from boltz.core.errors import InputError
from boltz.core.files import AnyPath, existing, expanded, located
from boltz.data import readers
from boltz.data.files import start_of
from boltz.data.options import OPTIONS
from boltz.data.proteins import Focus, Mutants

_UNUSED = OPTIONS.keys() - {"format", "variable", "encoding"}
_SOFTWARE = "boltz contacts"  # a PNG names the program that wrote it

_log = logging.getLogger("boltz")


def _define_couplings(values: flags.FlagValues) -> None:
    flags.DEFINE_string("model", None, "A work directory or a model file.", values, required=True)
    common.define_output(values, "The table to write: .csv, .tsv or .xlsx.")
    flags.DEFINE_bool("strengths", False, "Write the strengths, whatever the model.", values)
    common.define_level(values)
    common.define_seed(values)


@command(
    "boltz couplings --model=DIR|FILE --output=F.csv|.tsv|.xlsx [--strengths] [--level=0.9]",
    _define_couplings,
)
def couplings(values: flags.FlagValues, _: list[str]) -> None:
    """Writes the terms of a model's goodness, or one strength for each pair of columns.

    A MaxEnt, a Potts model, and any pairwise model of bits or spins have terms: p(x) ∝ exp(their
    sum), with each pair counted once. Any other model gives strengths. A strength is the partial
    correlation of two columns under the model, given all the others. It lies between -1 and 1, and
    is zero for columns that are independent given the rest. One that has no sign adds up the noise
    of a fit, so its interval is no test for zero.

    A model that has learned nothing is refused. So are the strengths of a directed model, of one
    with inputs, of a network with Gaussian columns, and of columns with over 2,048 values in all.

    Columns of the terms:
      term                    bias, pair, triplet or potential.
      i, j, k                 The units, from 0; but a Potts model's sites count from 1.
      name_i, name_j, name_k  Their names, if they have any.
      active                  For a potential, the number of active units.
      binary, spin            The term for 0/1 units, and for ±1 units.
      letter_i, letter_j, zero_sum
                              For a Potts model, instead: the states, and the term in the zero-sum
                              gauge.
      strength, monte_carlo_error
                              As below, for the visible pairs of a fully connected model of up to
                              100 units.
      COLUMN_lower, COLUMN_upper
                              With replicas, the interval of each term and each strength.

    Columns of the strengths:
      i, j, name_i, name_j  The columns, from 0. A one-hot group is one node, with the number of its
                            first column and the stem of its names: job for job_a and job_b.
      strength              Positive if higher values go together. Of two words, the later is the
                            higher.
      strength_lower, strength_upper
                            With replicas, its interval.
      monte_carlo_error     Half the width of a 99% interval for the sampling alone, or 0 if it is
                            exact.
      signed                1 if both columns are ordered or two-valued, and else 0.
    """
    from boltz.interop.couplings import table as table_of
    from boltz.kernels.random import key_of
    from boltz.runs import model_file

    path = output.path_of(values, "output", output.SHEETS)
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
    common.define_model(values, "A work directory, a model file or adabmDCA's parameter file.")
    common.define_output(values, "The table to write: .csv, .tsv or .xlsx, or its numbers as .npy.")
    focus = (
        "The ID of the sequence whose residues give the numbers: from 39 if it ends in /39-91, and "
        "else from 1. Its inserts count, and sites at which it has a gap are left out. A part of "
        "an ID will do if only one sequence fits. Default: the model's sites, from 1."
    )
    flags.DEFINE_string("focus", None, focus, values)
    data = "The alignment that has that sequence. Default: the run's own, if it is unchanged."
    flags.DEFINE_string("data", None, data, values)
    common.define_level(values)
    _define_alphabet(values)
    common.define_reading(values, _UNUSED)


def _define_alphabet(values: flags.FlagValues) -> None:
    meaning = "For states that have no letters: protein, rna, dna, or the letters in order."
    flags.DEFINE_string("alphabet", None, meaning, values)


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
    separation = "The least j - i to write. 5 leaves out neighbours along the chain."
    flags.DEFINE_integer("min_separation", 1, separation, 1, None, values)
    picture = (
        "The contact map: .png, .pdf, .svg, or none. Default: the output's name with .png, which "
        "is refused if it exists and this command did not draw it."
    )
    flags.DEFINE_string("map", None, picture, values)
    top = "How many of the best pairs with j - i > 4 the map marks. Default: one for each site."
    flags.DEFINE_integer("top", None, top, 1, None, values)
    distances = (
        "A table of known distances, numbered as the output is, by which the marked pairs are "
        "judged: its columns i, j and distance or dist, or else its first two and its last."
    )
    flags.DEFINE_string("distances", None, distances, values)
    cutoff = "The greatest distance of a contact, in angstroms."
    flags.DEFINE_float("cutoff", 8.0, cutoff, flag_values=values)


@command(
    "boltz contacts --model=DIR|FILE --output=F.csv [--focus=ID] [--distances=FILE]",
    _define_contacts,
)
def contacts(values: flags.FlagValues, _: list[str]) -> None:
    """Ranks the pairs of sites of a Potts model by their coupling, and draws the contact map.

    A score is the Frobenius norm of two sites' couplings, in the zero-sum gauge and without the
    gap's, less the average-product correction. If the model has no alphabet and none is given, no
    state is a gap. Nothing is drawn at random, so --seed and --effort change nothing.

    Any other family of model is refused, and so is one that has learned nothing.

    Columns:
      i, j, score   Each pair with i < j, best first.
      lower, upper  With replicas, the score's interval.
    """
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
    if Path(given).suffix.lower() not in output.FIGURES:
        raise InputError(
            f"--map={given}: give none, or a file that ends in {', '.join(output.FIGURES)}."
        )
    return output.path_of(values, "map", output.FIGURES)


def _is_own_map(path: Path) -> bool:
    """Such a picture may be replaced unasked, so that the command can be repeated."""
    return path.is_file() and f"tEXtSoftware\0{_SOFTWARE}".encode() in start_of(path, 256)


def _save(figure: Any, path: Path) -> None:
    kind, buffer = path.suffix[1:].lower(), io.BytesIO()
    figure.savefig(buffer, format=kind, metadata={"Software": _SOFTWARE} if kind == "png" else {})
    output.write_bytes(path, buffer.getvalue())


def _define_mutations(values: flags.FlagValues) -> None:
    _define_alignment(values)
    wild_type = (
        "Aligned letters, or a file. Default: the --focus, or else the alignment's first sequence."
    )
    flags.DEFINE_string("wild_type", None, wild_type, values)
    mutants = (
        "A list such as A12G,A12G:C15T; a file with one on each line; or a table with a column "
        "such as mutant, variant, hgvs_pro or aa_substitutions. Default: each residue changed to "
        "every other, but not to a gap."
    )
    flags.DEFINE_multi_string("mutations", None, mutants, values)
    assay = "A column of measurements in that table. Its Spearman's ρ with the scores is printed."
    flags.DEFINE_string("assay", None, assay, values)
    skip = (
        "Accept a list in which no position is modelled, which is otherwise refused as "
        "misnumbered. --noskip_unmodelled refuses any mutant that would get no score."
    )
    flags.DEFINE_boolean("skip_unmodelled", None, skip, values)


@command(
    "boltz mutations --model=DIR|FILE --output=F.csv [--focus=ID] [--mutations=A12G,...|FILE]",
    _define_mutations,
    takes_arguments=True,
)
def mutations(values: flags.FlagValues, arguments: list[str]) -> None:
    """Scores mutants by G(mutant) - G(wild type), in nats. Below zero, a mutant is less likely.

    A multiple mutant is scored whole, and so with its epistasis. Every row keeps its place, and a
    warning counts the empty scores by their reason.

    A mutant is refused if its name cannot be read, its wild-type letter does not match, a letter is
    not in the alphabet, or it changes a position twice. So is a model that has learned nothing.

    Names, as in ProteinGym, MaveDB (HGVS), Enrich2 or dms_variants:
      A12G, p.Ala12Gly        A substitution; n.12A>G for RNA or DNA.
      A12G:C15T               One double mutant, as is p.[Ala12Gly;Cys15Thr]. / and + join too.
      A12-, p.Ala12_Cys15del  Gaps at those sites.
      WT, _wt, p.=            The wild type, whose score is 0.
      V23*, V23X, p.Val23fs   The score is empty for a stop, an unknown letter, a change of length,
                              and a position that is not modelled.

    Columns:
      mutant        Or all the columns of the table that was given. One that is called score, lower
                    or upper gets the prefix given_.
      score         For a run of the config protein, the mean over its models.
      lower, upper  With bootstrap replicas, the score's interval.
    """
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
    source = "A Potts model's work directory or file, or a parameter file, which may be gzipped."
    flags.DEFINE_string("model", None, source, values)
    target = "The parameter file, as .dat or .txt; or the model, as .safetensors."
    flags.DEFINE_string("output", None, target, values)
    _define_alphabet(values)


@command(
    "boltz convert --model=DIR|FILE|params.dat --output=params.dat|FILE.safetensors",
    _define_convert,
    takes_arguments=True,
)
def convert(values: flags.FlagValues, arguments: list[str]) -> None:
    """Writes a Potts model as adabmDCA's parameter file, or such a file as a model.

    That file has a line "J i j a b value" for each coupling and "h i a value" for each bias, with
    sites from 0. States that are letters are matched by letter. Those that are numbers take their
    letters from --alphabet, or else 21 are taken as protein and 5 as RNA. A model that has learned
    nothing is refused.
    """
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
