"""What an exported library costs on an emulated microcontroller."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from eigenstream.checks import check_number
from eigenstream.export.library import Library
from eigenstream.export.targets.machine import Emulator

# The STM32H743 of Marchioni et al. The ratios are of their cycles to their C's instructions.
CYCLES_PER_INSTRUCTION = (1.06, 1.35)
CLOCK_HZ = 480e6
WATTS = (0.198, 0.396)  # with no peripherals, and with all
VOLTAGE = 1.8  # at which those hold. The core has a linear regulator, so the current is kept.
SUPPLY_RANGE = (1.62, 3.6)

TROUBLE_INSTRUCTIONS = 5_000_000  # for each kind of trouble, since the emulator is slow
TROUBLE_SAMPLES = (16, 1500)  # the fewest and the most


@dataclass(frozen=True)
class DeviceCost:
    """Counted instructions and bytes, and the time and energy that they suggest."""

    processor: str
    n_samples: int
    mean_instructions: int
    worst_instructions: int  # the most that was seen, and no bound
    worst_by_input: dict[str, int]  # on the samples, and in each kind of trouble
    state_bytes: int
    stack_bytes: int
    ram_bytes: int  # the state, the stack and the C library's own data
    flash_bytes: int  # every public function, the model, and what they need of the C library
    saved_bytes: int
    voltage: float

    @property
    def is_estimated(self) -> bool:
        """Whether the estimates apply: the STM32H743 is a Cortex-M7."""
        return self.processor == "cortex-m7"

    @property
    def seconds(self) -> tuple[float, ...]:
        """The estimated mean time of an update on an STM32H743 at 480 MHz: low and high."""
        return tuple(self.mean_instructions * ratio / CLOCK_HZ for ratio in CYCLES_PER_INSTRUCTION)

    @property
    def joules(self) -> tuple[float, ...]:
        """The estimated energy of an update there, with no peripherals: low and high."""
        return tuple(WATTS[0] * self.voltage / VOLTAGE * time for time in self.seconds)

    @property
    def joules_with_peripherals(self) -> tuple[float, ...]:
        """The same with all peripherals on."""
        return tuple(WATTS[1] * self.voltage / VOLTAGE * time for time in self.seconds)

    def as_dict(self) -> dict[str, Any]:
        estimates = ("seconds", "joules", "joules_with_peripherals") if self.is_estimated else ()
        return asdict(self) | {f"estimated_{name}": getattr(self, name) for name in estimates}


def measure(
    library: Library,
    samples: ArrayLike | None = None,
    processor: str = "cortex-m7",
    optimisation: str = "-Ofast",
    *,
    voltage: float = VOLTAGE,
    troubles: bool = True,
) -> DeviceCost:
    """Count an update's instructions, RAM and flash in an emulator.

    ``samples`` are rows to learn; by default they are drawn to resemble the model's data. With
    ``troubles``, gaps, spikes and the like follow them, and count toward the worst update.
    ``processor`` is one of ``toolchain.PROCESSORS``, and needs its compiler and the ``mcu`` extra.
    ``voltage`` is the supply's, for the estimate of energy.
    """
    check_number("`voltage`", voltage, *SUPPLY_RANGE)
    made_up = library.typical_samples
    if samples is None:
        samples = library.self_test.samples if made_up is None else made_up
    with np.errstate(over="ignore"):  # the update refuses what overflows
        rows = np.asarray(samples, np.float32)
    if rows.ndim != 2 or not len(rows) or rows.shape[1] != library.n_features:
        raise ValueError(
            f"The samples have shape {rows.shape}. Give rows of {library.n_features} channels."
        )
    emulator = Emulator(library, processor, optimisation)
    counts = list(_counts(emulator, library, rows))
    if not counts:
        raise ValueError("Every sample was refused, for a gap or a huge reading. Give others.")
    worst = {"samples": max(counts)}
    length = int(np.clip(TROUBLE_INSTRUCTIONS // np.mean(counts), *TROUBLE_SAMPLES))
    for name, trouble in _troubles(rows, length).items() if troubles else ():
        if found := list(_counts(emulator, library, trouble)):
            worst[name] = max(found)
    for name, function in library.functions.items():  # any of them may need the most stack
        inputs = [np.ones(array.shape) for array in function.arguments if not array.is_output]
        emulator.call(name, *inputs)
    framing = _framing(emulator, library)
    worst = {name: count + framing for name, count in worst.items()}
    return DeviceCost(
        processor=processor,
        n_samples=len(counts),
        mean_instructions=round(sum(counts) / len(counts)) + framing,
        worst_instructions=max(worst.values()),
        worst_by_input=worst,
        state_bytes=emulator.state_bytes,
        stack_bytes=emulator.stack_bytes,
        ram_bytes=emulator.data_bytes + emulator.stack_bytes,
        flash_bytes=emulator.flash_bytes,
        saved_bytes=library.saved_size,
        voltage=voltage,
    )


def _counts(emulator: Emulator, library: Library, rows: NDArray[Any]) -> Iterator[int]:
    """The instructions for each row that is accepted, with those for its packets, if any."""
    for row in rows:
        if emulator.call("update", row)[0] >= 0:
            count = emulator.instructions
            while "packet" in library.functions and emulator.call("packet")[0] > 0:
                count += emulator.instructions
            yield count


def _framing(emulator: Emulator, library: Library) -> int:
    """The instructions that turn readings into a sample's bands, whatever their values."""
    inputs = library.inputs
    if not inputs.bands:
        return 0
    emulator.call("bands", np.random.default_rng(0).random(inputs.n_signals * inputs.window))
    transform = emulator.instructions
    emulator.call("push" if inputs.gain is None else "push_int16", np.ones(inputs.n_signals))
    return transform + inputs.hop * emulator.instructions


def _troubles(rows: NDArray[Any], length: int) -> dict[str, NDArray[Any]]:
    """Streams that take the slower branches, made from the ordinary ``rows``."""
    random = np.random.default_rng(0)
    known = np.ma.masked_invalid(rows.astype(float))
    middle, spread = known.mean(axis=0).filled(0), known.std(axis=0).filled(0)
    usual = np.where(known.mask, middle, rows)[np.arange(length) % len(rows)]
    noise = spread * random.standard_normal(usual.shape)
    share = np.resize([0.1, 0.3, 0.5, 0.7, 0.9], (length, 1))
    every_eighth = np.arange(length)[:, None] % 8 == 0
    return {
        "upkeep": usual,
        "gaps": np.where(random.random(usual.shape) < share, np.nan, usual),
        "spikes": usual + 1000 * noise * every_eighth,
        "spikes with gaps": np.where(
            random.random(usual.shape) < share, np.nan, usual + 30 * noise * every_eighth
        ),
        "stuck readings": np.tile(usual[0], (length, 1)),
        "a lasting change": usual + 3 * noise + 10 * noise[0],
    }
