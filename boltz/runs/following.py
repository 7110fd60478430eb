"""A run on several processes. The leader runs its job as if alone, and the others lend devices.

The orders are BEGIN, one for each compiled call, RESULT if the run has one, and END.
"""

from collections.abc import Callable, Mapping
from typing import Any

import jax

from boltz.core.attached import Replicas
from boltz.core.devices import packed, unpacked
from boltz.core.errors import InputError
from boltz.core.estimate import Estimate
from boltz.core.ladder import Ladder
from boltz.core.protocols import ladder_of
from boltz.learning import hosts
from boltz.learning.hosts import BEGIN, RESULT, Order, Team
from boltz.learning.settings import Settings
from boltz.runs.job import Job
from boltz.runs.plan import Plan, Run, terms
from boltz.runs.signals import Signals


def lead(team: Team, job: Callable[[], Run]) -> Run:
    """Runs the `job`, and sends out its result, even that of a run which was stopped."""
    try:
        run = job()
    except BaseException as stop:
        if isinstance(partial := getattr(stop, "run", None), Run):
            _send(team, partial)
        raise
    _send(team, run)
    return run


def follow(team: Team, plan: Plan, workdir: Any) -> Run:
    """Makes the leader's compiled calls, and then returns or raises what the leader does."""
    job, run = None, None
    with Signals(termination=workdir is not None) as signals:
        signals.ignore()  # they are passed to the leader, which stops all when it has saved
        while (order := team.receive()).kind != hosts.END:
            if order.kind == BEGIN:
                _check(order.fields["terms"], terms(plan), begun=job is not None)
                job = Job(plan, Settings(**order.fields["settings"]), 0, team)
            elif order.kind == RESULT:
                run = _received(order, plan.model)
                run.model.schema = plan.data.schema
            team.answer(signals.pending)
            if order.kind not in (BEGIN, RESULT):
                assert job is not None
                job.stepper.obey(order, job.first.states[order.fields["stream"]])
        team.answer()
    if (failure := order.fields["failure"]) is not None:
        stop = hosts.revived(failure, 0)
        if run is not None:
            stop.run = run  # type: ignore[attr-defined]
        raise stop
    assert run is not None
    return run


def _check(leaders: Mapping[str, Any], own: Mapping[str, Any], *, begun: bool) -> None:
    if begun:
        raise InputError("On several processes, fit cannot be called from within another fit.")
    for name, value in own.items():
        if leaders.get(name) != value:
            raise InputError(
                f"The {name} is not the same as in process 0. The processes train one model "
                "together, so give each the same command or call, and all of the data."
            )


def _send(team: Team, run: Run) -> None:
    ladder = ladder_of(run.model)
    chains = [] if ladder.chains is None else [ladder.chains]
    replicas = run.model.replicas or ()
    team.order(
        RESULT,
        packed([run.model, *replicas, ladder.earlier, chains]),
        history=run.history,
        validation=run.validation and run.validation.to_dict(),
        steps=[run.best_step, run.step],
        betas=ladder.betas,
        num_earlier=len(ladder.earlier),
        replicas=[len(replicas), *(getattr(replicas, x, None) for x in ("resampled", "settled"))],
        origin=run.model.origin,
        has_ladder=run.model.ladder is not None,
    )


def _received(order: Order, like: Any) -> Run:
    fields, count = order.fields, len(jax.tree.leaves(like))

    def nth(index: int) -> Any:
        return unpacked(order.arrays[index * count : (index + 1) * count], like)

    size, resampled, settled = fields["replicas"]
    model, rest = nth(0), order.arrays[(size + 1) * count :]
    replicas = Replicas(size, lambda i: nth(i + 1), resampled, settled=settled)
    model.replicas, model.origin = replicas if size else None, fields["origin"]
    earlier, chains = rest[: fields["num_earlier"]], rest[fields["num_earlier"] :]
    if fields["has_ladder"]:
        last = next(iter(chains), None)
        model.ladder = Ladder(fields["betas"], earlier=tuple(earlier), chains=last)
    validation = fields["validation"] and Estimate(**fields["validation"])
    return Run(model, fields["history"], validation, *fields["steps"])
