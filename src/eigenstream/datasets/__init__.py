"""Data to try the trackers on: a synthetic model and two process records."""

from eigenstream.datasets.records import PLANT, TENNESSEE_EASTMAN, Record
from eigenstream.datasets.spiked import make_spiked

__all__ = ["PLANT", "TENNESSEE_EASTMAN", "Record", "make_spiked"]
