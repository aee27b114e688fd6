"""What a caller says about a trial of the wireless network."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from eigenstream.io.options import ReadOptions
from eigenstream.options import Help


@dataclass(frozen=True, kw_only=True)
class TrialOptions:
    """The files to read, or None for synthetic data and a grid; the faults; the rule's settings."""

    samples: Annotated[
        str | None,
        Help("[FILE]", "Samples, a column for each node. [default: synthetic]", is_argument=True),
    ] = None
    positions: Annotated[
        str | None,
        Help("FILE", "A row for each node: x and y, or latitude and longitude. [default: a grid]"),
    ] = None
    reading: ReadOptions
    nodes: Annotated[
        int | None, Help("N", "Nodes of a synthetic network. [default: 64]", least=1)
    ] = None
    slots: Annotated[
        int | None, Help("N", "Samples to run for. [default: the file, or 3000]", least=1)
    ] = None
    components: Annotated[int, Help("K", "How many components.", least=1, short="-k")] = 1
    scheme: Annotated[
        Sequence[str] | None,
        Help(
            "NAMES",
            "hierarchical, gossip, naive, centralized (the default four), memory, kempe.",
            commas=True,
        ),
    ] = None

    half_duplex: Annotated[bool, Help("", "Radios cannot listen while they send.")] = False
    pack_bands: Annotated[bool, Help("", "Use as few bands as greedy colouring finds.")] = False
    loss: Annotated[float, Help("SHARE", "The chance of missing a packet, such as 0.2.")] = 0.0
    attempts: Annotated[
        int, Help("N", "Send a packet that is missed up to this many times.", least=1)
    ] = 3
    dead: Annotated[
        Sequence[str] | None,
        Help("NODE[@SLOT]", "Nodes that die, by name or by number from 1.", commas=True),
    ] = None
    bits: Annotated[int | None, Help("N", "Round each number on the air to 6 to 32 bits.")] = None
    gossip_rounds: Annotated[
        int | None, Help("N", "Gossip exchanges per sample. [default: nodes squared]", least=1)
    ] = None

    learning_rate: Annotated[
        float | None, Help("STEP", "Use Oja's rule, as in the paper, and not the step-free one.")
    ] = None
    step_offset: Annotated[
        float | None, Help("T0", "Let the step decay like STEP / (slot + T0).")
    ] = None
    forgetting_factor: float = 1.0
    center: Annotated[bool, Help("", "Each node subtracts its mean.")] = True
    complex: Annotated[bool, Help("", "Make complex synthetic data.")] = False
    seed: Annotated[int, Help("N", "The seed of all that is random.", least=0)] = 0
