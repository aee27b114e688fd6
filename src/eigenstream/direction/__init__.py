"""Direction finding: where the waves that reach an array of sensors come from.

Angles are in degrees and point from the array to the source. Azimuth runs anticlockwise from +x,
seen from +z, from 0 up to 360. Elevation rises from the xy-plane, from −90 to 90.
"""

from eigenstream.direction.geometry import Bearings, SensorArray
from eigenstream.direction.narrowband import ESPRIT, MUSIC
from eigenstream.direction.wideband import Reports, WidebandMUSIC

__all__ = ["ESPRIT", "MUSIC", "Bearings", "Reports", "SensorArray", "WidebandMUSIC"]
