"""The count of serial kernels and of waits for the host."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import boltz
from boltz.bench import families, launches
from boltz.kernels import backends

# Two kernels, then three rounds of (a loop of unknown length, and a choice of one kernel or two).
BY_HAND = """HloModule by_hand

%fused (x: f32[4]) -> f32[4] {
  %x = f32[4]{0} parameter(0)
  %a = f32[4]{0} sine(%x)
  ROOT %b = f32[4]{0} cosine(%a)
}

%test (x: (f32[4], s32[])) -> pred[] {
  %x = (f32[4]{0}, s32[]) parameter(0)
  ROOT %c = pred[] fusion(%x), kind=kLoop, calls=%fused
}

%short (x: f32[4]) -> f32[4] {
  ROOT %d = f32[4]{0} copy(%x)
}

%long (x: f32[4]) -> f32[4] {
  %e = (f32[4]{0}, /*index=1*/s8[9]{0}) custom-call(%x), custom_call_target="__cublas$gemm"
  %f = f32[4]{0} get-tuple-element(%e), index=0
  ROOT %g = f32[4]{0:T(8,128)} fusion(%f), kind=kLoop, calls=%fused
}

%round (x: f32[4]) -> f32[4] {
  %h = f32[4]{0} while(%x), condition=%test, body=%long, metadata={op_name="f/fixed_point/while"}
  ROOT %i = f32[4]{0} conditional(%p, %h, %h), CHOICE, metadata={op_name="f/cond"}
}

ENTRY %main (x: f32[4]) -> f32[4] {
  %j = f32[4]{0} call(%x), to_apply=%long
  %k = f32[2,2]{1,0} bitcast(%j)
  ROOT %l = f32[4]{0} while(%k), condition=%test, body=%round, backend_config=KNOWN
}
""".replace("KNOWN", '{"known_trip_count":{"n":"3"}}')


@pytest.mark.parametrize(
    "choice",
    ["branch_computations={%short, %long}", "true_computation=%long, false_computation=%short"],
)
def test_a_text_that_is_counted_by_hand(choice):
    found = launches.count(BY_HAND.replace("CHOICE", choice), trips=5)
    assert found.kernels == 2 + 3 * (5 * 2 + 6 + 2)
    assert found.waits == {"f/fixed_point/while": 3 * 6, "f/cond": 3}
    assert found.other_waits == {"f/cond": 3}


def test_loops_as_the_compiler_writes_them():
    def program(rounds):
        def one(_, x):
            with jax.named_scope("fixed_point"):
                x = lax.while_loop(lambda x: x[0, 0] < 9, lambda x: x @ x, x)
            return lax.cond(x[1, 1] > 0, jnp.sin, lambda x: x @ x.T, x)

        return launches.program(lambda x: lax.fori_loop(0, rounds, one, x), jnp.ones((64, 64)))

    few, many = (launches.count(program(n), lambda name: 2) for n in (10, 20))
    assert sorted(few.waits.values()) == [10, 30] and list(many.other_waits.values()) == [20]
    # A round has two products, three tests, an index, a branch and a counter, and may copy.
    assert 8 <= (many.kernels - few.kernels) / 10 <= 14


def test_trips_are_measured_by_running_the_program():
    def program(x):
        def rounded_up(x, limit):  # takes 3 trips, then none, then 6
            with jax.named_scope("fixed_point"):
                return lax.while_loop(lambda x: x[0, 0] < limit, lambda x: x + 1, x), None

        return lax.scan(rounded_up, x, jnp.array([3, 1, 9]))[0]

    compiled = launches.program(program, x := jnp.zeros((64, 64)))
    trips = launches.trips_taken(compiled, x)
    assert list(trips.values()) == [3]
    assert list(launches.count(compiled, trips.__getitem__).waits.values()) == [4 + 1 + 7]


# Kernels, with a quarter to spare for other compilers, and waits, at two blocks for each sweep.
MOST = {
    "rbm": (580, 0),
    "conv": (830, 0),
    "potts": (2200, 40),
    "semi_rbm": (1090, 16),
    "dbm": (790, 0),
    "lattice": (580, 0),
    "triplets": (750, 4),
    "k_pairwise": (900, 4),
    "gaussian_rbm": (640, 0),
    "made": (135, 0),
    "small_network": (1350, 4),
    "hidden_network": (2770, 0),
    "based_network": (830, 0),
}


@pytest.fixture
def parallel():
    with backends.using("parallel"):
        yield


@pytest.mark.usefixtures("parallel")
@pytest.mark.parametrize(
    ("name", "kernels", "waits"),
    [("quickstart", 7_600 / 5, 40), ("fully_connected", 27_000 / 20, 24)],
)
def test_a_step_of_a_glass_takes_far_fewer_kernels_than_a_loop_over_its_sites(name, kernels, waits):
    """As spins, these units are at the critical temperature. The blocks of passes are measured.
    Three of them for each tile of each sweep would make 24 waits for the larger."""
    blank, rows = families.build(name)
    n = blank.columns.size
    upper = np.triu(np.random.default_rng(0).normal(0, 4 / n**0.5, (n, n)), 1)
    weights = upper + upper.T
    model = boltz.BoltzmannMachine.from_arrays(
        weights=weights, bias=-weights.sum(1) / 2, num_visible=blank.num_visible
    )
    call = launches.training_call(*boltz.init(model, rows), steps=2)
    trips = launches.trips_taken(compiled := launches.program(*call), *call[1:])
    found = launches.count(compiled, trips.__getitem__).over(2)
    assert max(trips.values()) > 0.5 and not found.other_waits
    assert found.kernels < kernels and sum(found.waits.values()) <= waits


@pytest.mark.usefixtures("parallel")
@pytest.mark.parametrize("name", list(families.FAMILIES)[2:])
def test_a_training_call_waits_only_for_convergence(name):
    call = launches.training_call(*families.begun(*families.build(name)), steps=8)
    found, (kernels, waits) = launches.count(launches.program(*call), trips=1).over(8), MOST[name]
    assert not found.other_waits
    assert found.kernels <= kernels and sum(found.waits.values()) <= waits
