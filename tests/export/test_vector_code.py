"""Vector code, at sizes that are no multiple of its width, against Python."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from eigenstream import ISVD, PAST, Monitor, export, link
from eigenstream.datasets import make_spiked
from eigenstream.export.targets import toolchain
from eigenstream.export.targets.emulator import measure
from eigenstream.export.targets.host import HostProgram
from eigenstream.export.targets.machine import Emulator
from eigenstream.papers import settings
from tests.programs import needs
from tests.variants import VARIANTS

VECTORS = "-DEIGENSTREAM_VECTORS=1"
SIZES = [(17, 6), (18, 7), (19, 5), (20, 13)]  # rows long enough for Helium's own groups
needs_clang = needs("clang", "clang")
needs_arm = needs("arm-none-eabi-gcc", "gcc-arm-none-eabi")
needs_qemu = needs("qemu-system-arm", "qemu-system-arm")


@pytest.fixture
def clang(monkeypatch):
    monkeypatch.setattr(toolchain, "HOST_COMPILER", "clang")


def case(variant):
    """A started tracker, its library, and samples for both to learn."""
    n, k = SIZES[VARIANTS.index(variant) % len(SIZES)]
    X, signal = make_spiked(130, n, k, dtype=np.float32, random_state=0)
    tracker = variant.seek(signal).fit(X[:50] + 100)
    return tracker, export.build(tracker), X[50:] + 100


@needs_clang
@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_clangs_vectors_follow_python_without_a_warning(variant, clang):
    tracker, library, X = case(variant)
    with HostProgram(library, [VECTORS]) as c:
        assert not c.call("update", X).any()
        found = c.call("residual_energy", X[:10])
    assert_allclose(found, tracker.partial_fit(X).residual_energy(X[:10]), rtol=5e-3)


@needs_clang
@pytest.mark.parametrize(
    ("model", "flags"),
    [
        (Monitor(), [VECTORS]),
        (PAST(5, missing="fill", standardize=True), [VECTORS]),
        (ISVD(5, random_state=0), []),
    ],
    ids=["monitor", "gaps", "link in plain C"],
)
def test_other_exports_pass_their_self_tests_with_clang(model, flags, data, clang):
    model = model.fit(data[:, :7])
    library = export.build(link.Encoder(model) if isinstance(model, ISVD) else model, gain=0.5)
    with HostProgram(library, flags) as c:
        assert c.self_test() == 0


@needs("cc", "gcc")
def test_no_vector_reaches_past_an_array():
    tracker, library, X = case(VARIANTS[0])
    with HostProgram(
        library, [VECTORS, "-fsanitize=address,alignment", "-fno-sanitize-recover"]
    ) as c:
        rebuilt = c.call("reconstruct", c.call("project", X))
    scores = (X - tracker.mean_) @ tracker.basis_.T
    assert_allclose(rebuilt, scores @ tracker.basis_ + tracker.mean_, atol=1e-3)


@needs_arm
@needs_qemu
@pytest.mark.parametrize(
    ("name", "level"),
    [("past", "-Ofast"), ("grouse", "-O2"), ("oja-minor", "-Ofast"), ("isvd", "-Os")],
)
def test_helium_follows_python(name, level):
    tracker, library, X = case(next(variant for variant in VARIANTS if str(variant) == name))
    device = Emulator(library, "cortex-m55", level)
    assert device.call("update", X[0] * np.nan) == device.call("update", X[0] * 1e30) == (-1,)
    assert all(device.call("update", x) == (0,) for x in X)
    assert_allclose(device.call("basis")[0], tracker.partial_fit(X).basis_, atol=1e-3)


@needs_arm
@needs_qemu
@pytest.mark.parametrize(
    ("label", "level", "limit"),
    [("PAST", "-Ofast", 4000), ("PAST", "-O2", 4100), ("GROUSE", "-Ofast", 3600)],
)
def test_an_update_with_helium_stays_within_its_budget(label, level, limit):
    library = export.build(settings.CASES[label].tracker(), n_features=100)
    cost = measure(library, settings.samples(300)[0], "cortex-m55", level, troubles=False)
    assert cost.mean_instructions < limit
