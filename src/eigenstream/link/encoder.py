"""The node's end of the link."""

import copy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from eigenstream.checks import check_count, check_number
from eigenstream.kernels.compiling import compiled
from eigenstream.link import sender, wire
from eigenstream.trackers.isvd import ISVD
from eigenstream.trackers.streaming_pca import StreamingPCA
from eigenstream.windows import Windower

FINEST_ERROR = 1e-4  # that float32 can still keep to
_MOST_CODE_BITS = wire.LONGEST_RUN + wire.WORD_BITS


class Encoder:
    """Turns readings into packets, and keeps learning. ``export.to_c`` writes it as C.

    Parameters
    ----------
    model : ``ISVD`` or a fitted ``StreamingPCA``
        What to start from. It is copied. Components that are too weak to matter cost no bytes.
    error : float
        The RMS error allowed, as a share of the signal's RMS about its mean.
    packet_size : int
        The most bytes in a packet.
    repeat_every : int
        Windows between further pieces of the basis, for a gateway that joins late.
    window, hop : int
        As for the ``Windower`` that made the model's samples.
    n_features : int or None
        The values in a sample, for an ``ISVD`` that has seen no data. By default, one window.
    """

    def __init__(
        self,
        model: Any,
        error: float = 0.1,
        *,
        packet_size: int = 51,
        repeat_every: int = 64,
        window: int = 1,
        hop: int | None = None,
        n_features: int | None = None,
    ) -> None:
        check_number("`error`", error, FINEST_ERROR, 1, open_high=True)
        self._windower = Windower(window, hop)
        self._start = as_isvd(model, n_features or window)
        if n_features not in (None, n := self._start.n_features_in_):
            raise ValueError(f"The model has {n} channels, not {n_features}. Leave the number out.")
        self.window, self.hop = self._windower.window, self._windower.hop
        self.settings = {
            "error_share": error**2,
            "packet_size": check_count("`packet_size`", packet_size, *wire.PACKET_SIZES),
            "repeat_every": check_count("`repeat_every`", repeat_every, most=2**wire.SIZE_BITS),
            "window": self.window,
            "hop": check_count("hop", self.hop, most=2**wire.SIZE_BITS - 1),
        }
        _check_sizes(n, self._start.n_components, window, packet_size)
        learnt = self._start.state
        self._state = sender.Sender(learnt.dtype, **learnt.settings | self.settings)
        self._state.restore(learnt.arrays())

    @property
    def tracker(self) -> ISVD:
        """A copy of the tracker, with all that it has learnt so far."""
        saved = self._start.to_saved()
        saved.arrays = self._state.arrays()
        return ISVD.from_saved(saved)

    def encode(self, X: ArrayLike) -> list[bytes]:
        """The packets for further readings, of shape (n_rows,) or (n_rows, n_signals).

        A window with a gap is not sent, and the decoder will list it as missing.
        """
        state, readings = self._state, np.asarray(X)
        n_signals = len(state.sample) // self.window
        is_flat = readings.ndim == 1 and n_signals == 1
        if readings.dtype.kind not in "fiu" or not (is_flat or readings.shape[1:] == (n_signals,)):
            raise ValueError(
                f"X is {readings.dtype} of shape {readings.shape}. Give rows of {n_signals} real "
                "readings."
            )
        update = compiled(sender.update, sender.Sender, state.dtype, 1)
        next_packet = compiled(sender.next_packet, sender.Sender, state.dtype)
        with np.errstate(over="ignore"):  # the kernel refuses what overflows
            windows = self._windower.push(readings.astype(state.dtype))
        packets, address, packet = [], state.address, state.packer.packet
        for window in windows:
            update(address, window)
            while size := next_packet(address):
                packets.append(packet[:size].astype(np.uint8).tobytes())
        return packets


def as_isvd(model: Any, n_features: int) -> ISVD:
    """The tracker that a link runs, when it starts from ``model``."""
    if isinstance(model, StreamingPCA) and model.is_started:
        model = model.principal()
        shared = ("forgetting_factor", "center", "standardize")
        settings = {name: getattr(model, name) for name in shared}
        tracker = ISVD(model.n_components_, n_spare=0, random_state=0, **settings)
        tracker.start_from(model)
    elif isinstance(model, ISVD) and not model.pimc:
        tracker = copy.deepcopy(model).set_params(missing="raise", n_spare=0, robust=False)
        if not tracker.is_started:
            tracker.start(n_features)
    else:
        raise ValueError(
            f"A link needs each component's variance, so it cannot start from {model!r}. Give a "
            "fitted StreamingPCA, or an ISVD without pimc."
        )
    if tracker.dtype_.kind == "c":
        raise ValueError(f"The model is {tracker.dtype_}. A link carries only real data.")
    return tracker


def _check_sizes(n: int, k: int, window: int, packet_size: int) -> None:
    if n % window:
        raise ValueError(
            f"The model's {n} channels are no whole number of windows of {window}. "
            "Give the `window` that it was trained with."
        )
    room = 8 * (packet_size - wire.CHECK_BYTES)
    window_room = (2**wire.PART_BITS - 2) * (room - 8 * wire.PART_HEAD_BYTES)
    basis_room = wire.MOST_SLICES * (room - 8 * wire.PIECE_HEAD_BYTES)
    bits = (wire.LARGEST_SHIFT + 4) * (n + 2)  # bounds a vector, whose shift suits its RMS
    if (
        bits + _MOST_CODE_BITS * k > window_room
        or (k + 2) * bits > basis_room
        or n >> wire.PIECE_BITS
    ):
        raise ValueError(
            f"{k} components of {n} channels may take too many packets of {packet_size} bytes. "
            "Choose a shorter `window`, fewer components or a larger `packet_size`."
        )
