"""Scores over a radio that loses packets, with no way back to the node."""

from eigenstream.link.decoder import Decoder, Window
from eigenstream.link.encoder import Encoder

__all__ = ["Decoder", "Encoder", "Window"]
