"""Integer products against NumPy's doubles, and against their own model of the noise."""

import mmap
from ctypes import CDLL, c_size_t, c_void_p

import numpy as np
import pytest

from eigenstream.kernels.integer_gram import integer_gram
from eigenstream.kernels.native.assembly import has_features
from eigenstream.kernels.native.integer_products import INSTRUCTIONS


@pytest.fixture(
    autouse=True, params=[x for x, needs in INSTRUCTIONS.items() if has_features(*needs)], ids=str
)
def every_kind_of_instructions_that_this_processor_has(request, monkeypatch):
    target = "eigenstream.kernels.integer_gram.quickest_instructions"
    monkeypatch.setattr(target, lambda: request.param)


KINDS = {
    "normal": lambda random, shape: random.normal(size=shape),
    "units": lambda random, shape: random.normal(size=shape) * np.geomspace(1e-9, 1e9, shape[1]),
    "heavy tails": lambda random, shape: random.standard_t(2, shape),
    # These drive the sums, and then single products, to the ends of their ranges.
    "equal signs": lambda random, shape: np.ones(shape) * random.choice([-1, 1], shape[1]),
    "spikes": lambda random, shape: np.ones(shape) * (np.arange(shape[0]) % 64 < 2)[:, None],
    "three values": lambda random, shape: (
        random.choice([-1, 0.1, 0.7], (shape[0], 1)) + np.zeros(shape)
    ),
    "copies": lambda random, shape: random.normal(size=(shape[0], 1)) + np.zeros(shape),
}


def multiplied(rows, bits, origin=0):
    noises = []

    def allows(offered, noise, length):
        noises.append(noise)
        return offered == bits

    return *integer_gram(rows, np.zeros(rows.shape[1]) + origin, allows, seed=0), noises[-1]


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [(1, 1), (63, 17), (1024, 32), (5001, 45)], ids=str)
def test_errors_are_those_of_the_known_noise(bits, kind, shape):
    rows = KINDS[kind](np.random.default_rng(0), shape).astype(np.float32)
    products, sums, noise = multiplied(rows, bits)
    exact = rows.T.astype(float) @ rows
    norms = np.sqrt(exact.diagonal())
    # One column's signal times another's noise, the two noises, and float32's own rounding.
    spread = (
        np.outer(norms, np.sqrt(noise)) + np.sqrt(np.outer(noise, noise) * 1024 * len(rows)) / 2
    )
    assert (abs(products - exact) <= 5 * (spread + spread.T) + 2e-6 * np.outer(norms, norms)).all()
    assert (abs(sums - rows.sum(axis=0, dtype=float)) <= 1e-5 * abs(rows).sum(axis=0)).all()


@pytest.mark.parametrize("bits", [8, 16])
def test_the_noise_is_neither_understated_nor_overstated(bits):
    rows = np.random.default_rng(0).normal(5, 1, (4096, 100)).astype(np.float32)
    products, _, noise = multiplied(rows, bits, origin=5)
    errors = products - (rows - 5).T.astype(float) @ (rows - 5)
    assert errors.std() == pytest.approx(np.sqrt(2 * len(rows) * noise.mean()), rel=0.05)


def test_few_distinct_values_leave_no_bias():
    random = np.random.default_rng(0)
    rows = random.choice([-1, 0.1, 0.7], (200_000, 1)) + random.choice([0, 0.3], (200_000, 8))
    rows = rows.astype(np.float32)
    np.testing.assert_allclose(multiplied(rows, 8)[0], rows.T.astype(float) @ rows, rtol=2e-4)


@pytest.mark.parametrize("bits", [8, 16])
def test_a_constant_column_has_no_products(bits):
    rows = np.random.default_rng(0).normal(size=(700, 20)).astype(np.float32)
    rows[:, 3] = 0.25
    products, sums, _ = multiplied(rows, bits, origin=0.25)
    assert not np.r_[products[3], products[:, 3], sums[3]].any()


def test_noise_that_is_not_allowed_gives_nothing():
    assert integer_gram(np.ones((9, 9), np.float32), np.zeros(9), lambda *_: False, 0) is None


def test_nothing_past_the_rows_is_read():
    memory = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.float32)
    rows = memory[: len(memory) // 2][-7 * 19 :].reshape(7, 19)
    rows[:] = 1
    guard = c_void_p(memory.ctypes.data + mmap.PAGESIZE)
    assert CDLL(None).mprotect(guard, c_size_t(mmap.PAGESIZE), 0) == 0
    np.testing.assert_allclose(multiplied(rows, 16)[0], 7, rtol=1e-3)
