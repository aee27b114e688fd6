"""What a device has learnt survives a reboot, and comes back to Python."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from eigenstream import PAST, Monitor, Oja, StreamingPCA, export, load, modelfile
from eigenstream.export.targets.host import HostProgram
from eigenstream.export.targets.toolchain import HOST_COMPILER, compile_c
from tests.monitoring.streams import eventful
from tests.programs import needs
from tests.variants import VARIANTS

pytestmark = needs("cc", "gcc")
DAMAGED, FOREIGN = -3, -4
SANITIZED = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def saved_after(model, X, **options):
    with HostProgram(export.build(model, **options)) as c:
        c.call("update", X)
        status, image = c.call("save")
    assert status == 0
    return image.tobytes()


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_a_tracker_carries_on_in_c_and_in_python(variant, data):
    tracker = variant.make(3, forgetting_factor=0.99).fit(data[:200])
    changed = data[200:] * np.linspace(1, 3, 8, dtype=np.float32)
    with HostProgram(export.build(tracker), ["-O0"]) as c:
        c.call("update", changed[:200])
        _, image = c.call("save")
        c.call("update", changed[200:])
        _, unbroken = c.call("save")
        assert c.call("load", [image]) == [0]
        c.call("update", changed[200:])
        assert_array_equal(c.call("save")[1], unbroken)
    restored = export.restore(tracker, unbroken)
    assert tracker.n_samples_seen_ == 200
    tracker.partial_fit(changed)
    assert restored.n_samples_seen_ == 600
    assert_allclose(restored.mean_, tracker.mean_, atol=1e-4)
    assert_allclose(restored.residual_energy(data), tracker.residual_energy(data), rtol=0.01)
    assert restored.noise_variance_ == pytest.approx(tracker.noise_variance_, rel=0.01)
    if not tracker.is_minor:
        assert_allclose(restored.explained_variance_, tracker.explained_variance_, rtol=0.01)


@pytest.mark.parametrize("cut", [1500, 4020, 4600])  # 4020 is in the warm-up of a new regime
def test_a_monitor_carries_on_in_python(cut):
    X = eventful().astype(np.float32)
    monitor = Monitor()
    monitor.process(X[:600])
    restored = export.restore(monitor, saved_after(monitor, X[600:cut]))
    monitor.process(X[600:cut])
    assert restored.n_samples_seen_ == cut
    found, expected = restored.process(X[cut:]), monitor.process(X[cut:])
    assert np.mean(found.alarm != expected.alarm) < 0.005
    assert len(found.events) == len(expected.events)


def test_streaming_pca_and_a_fresh_tracker_come_back_as_trackers(data):
    pca = StreamingPCA(3).fit(data[:300])
    image = saved_after(pca, data[300:], method="isvd")
    assert export.restore(pca, image + b"\xff" * 99, method="isvd").n_samples_seen_ == 600
    with pytest.raises(ValueError, match="of another model"):
        export.restore(pca, image)
    image = saved_after(PAST(3), data, n_features=8)
    assert_allclose(export.restore(PAST(3), image, n_features=8).mean_, data.mean(0), atol=1e-5)


def test_a_model_of_the_same_size_is_still_foreign(data):
    own = Oja(4, random_state=0).fit(data)
    named = Oja(4, random_state=0).start(8, list("abcdefgh"), np.float32)
    with HostProgram(export.build(own)) as c:
        size = len(c.call("save")[1])
        for other in (Oja(4, subspace="minor", complement=False).fit(data), named):
            image = saved_after(other, data)
            assert c.call("load", [np.resize(np.frombuffer(image, np.uint8), size)]) == [FOREIGN]
            with pytest.raises(ValueError, match="of another model"):
                export.restore(own, image)


@pytest.mark.parametrize(
    ("kind", "before", "after"),
    [
        (Monitor, {}, {"threshold": 5.0, "memory": 5000}),
        (PAST, {"forgetting_factor": 0.99}, {"forgetting_factor": 0.999}),
    ],
)
def test_a_state_outlives_a_retuning(kind, before, after, data):
    model = kind(**before).fit(data[:500])
    image = saved_after(model, data[500:])
    model.set_params(**after)
    with HostProgram(export.build(model), ["-O0"]) as c:
        assert c.call("load", [np.frombuffer(image, np.uint8)]) == [0]
        assert c.call("save")[1].tobytes() == image
    assert export.restore(model, image).n_samples_seen_ == model.n_samples_seen_ + 100


def test_no_damaged_image_is_taken(tracker, data):
    image = np.frombuffer(saved_after(tracker, data), np.uint8)
    random = np.random.default_rng(0)
    flipped = image ^ np.packbits(np.eye(8 * len(image), dtype=bool), axis=1)
    torn = np.where(np.tri(len(image), k=-1, dtype=bool), image, np.uint8(0xFF))
    noisy = np.where(random.random((500, len(image))) < 0.1, ~image, image)
    bad = np.vstack([flipped, torn, noisy, 0 * image])
    bad = bad[(bad != image).any(axis=1)]
    with HostProgram(export.build(tracker), SANITIZED) as c:
        before = c.state_bytes()
        assert set(c.call("load", bad)) == {DAMAGED, FOREIGN}
        assert c.state_bytes() == before
    for row in [*bad[::37], *(image[:size] for size in range(0, len(image), 11))]:
        with pytest.raises(ValueError, match="saved state"):
            export.restore(tracker, row)


@pytest.mark.parametrize("kind", [PAST, Monitor])
def test_a_state_that_was_never_initialised_gives_an_error(kind, data, tmp_path):
    model = kind()
    (model.process if kind is Monitor else model.fit)(data)
    export.to_c(model, tmp_path, "pump")
    (tmp_path / "main.c").write_text("""
        #include <string.h>
        #include "pump.h"
        int main(void) {
            static pump_state state;
            static uint8_t bytes[PUMP_SAVED_SIZE];
            const float sample[PUMP_N_FEATURES] = {1};
            for (int fill = 0; fill < 256; fill += 255) {
                memset(&state, fill, sizeof state);
                if (pump_update(&state, sample) != PUMP_NOT_INITIALISED) return 1;
                if (pump_save(&state, bytes) != PUMP_NOT_INITIALISED) return 2;
            }
            return 0;
        }
    """)
    subprocess.run(compile_c(HOST_COMPILER, tmp_path, ["main.c", "src/pump.c"]), check=True)


def test_an_image_of_format_1_is_still_read():
    """Never regenerate these bytes: devices in the field hold their like."""
    image = bytes.fromhex(
        "45494701364764cb3765ce8d488e4d3f3c53f03e2a15bcbe180a52a4040000000000000041ddb6fe00008040"
        "41814e1b000000004b1a54430000e03f000020400000e03f4836cb0b000000000000000000000000a7064b60"
        "b250593da75ab385000000315c66d5e7705a30415c3a2d0200008034ec8e362cfeea2041ecd2cec900008034"
        "4cae15a61cf7763f536c63e5000000005e32c6ac000000001e5fea200700000000000000b21030a100004040"
        "744efa7bff3fa141e0a969a512d6063feb3826482a3b4c3fb2c1f80c"
    )
    tracker = export.restore(PAST(1), image, n_features=3)
    assert tracker.n_samples_seen_ == 4
    assert_allclose(tracker.mean_, [1.75, 2.5, 1.75], rtol=1e-6)
    assert_allclose(tracker.basis_, [[0.802952, 0.469385, -0.367349]], atol=1e-6)
    # Today's state has more fields, so the bytes reach a device by import and export.
    with HostProgram(export.build(tracker), ["-O0"]) as c:
        assert_allclose(c.call("basis")[0].ravel(), tracker.basis_[0])


@pytest.mark.parametrize("name", ["past", "oja-fill", "isvd", "streaming-pca", "monitor"])
def test_a_state_that_the_last_release_wrote_is_migrated(name):
    """The metadata holds what that release's ``restore`` gave. Never regenerate these files."""
    path = Path(__file__).parent.parent / f"fixtures/device-state-1/{name}.npz"
    image, then = path.with_suffix(".bin").read_bytes(), modelfile.read_metadata(path)
    restored = export.restore(load(path), image)
    assert restored.n_samples_seen_ == then["n_samples_seen"]
    if name == "monitor":
        samples = np.array(then["samples"])
        assert not restored.process(samples).alarm.any()
        assert restored.process(samples + 20 * np.eye(8)[0]).alarm.any()
        return
    assert_allclose(restored.residual_energy(then["samples"]), then["energies"], rtol=1e-6)
    with HostProgram(export.build(restored), ["-O0"]) as c:
        size = len(c.call("save")[1])
        assert c.call("load", [np.resize(np.frombuffer(image, np.uint8), size)]) == [FOREIGN]


def test_without_the_covariance_the_subspace_still_comes_back(data):
    tracker = Oja(3, learning_rate=0.05, random_state=0).fit(data[:50])
    image = saved_after(tracker, data[50:], covariance=False)
    assert len(image) < len(saved_after(tracker, data[50:]))
    restored = export.restore(tracker, image)
    assert_allclose(restored.basis_, tracker.partial_fit(data[50:]).basis_, atol=1e-4)
