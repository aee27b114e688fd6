"""Play the hardware for node.c: mono recordings as an ADC's counts, and `accept` as its button.

python adc.py healthy.wav worn.wav accept worn.wav | make -s node
"""

import sys

import numpy as np

from eigenstream.io import open_source
from eigenstream.windows import Windower

BLOCK = 64  # as in node.c

blocks = Windower(BLOCK)
for argument in sys.argv[1:]:
    if argument == "accept":
        sys.stdout.buffer.write(b"B")
        continue
    with open_source(argument) as source:
        for piece in source:
            counts = np.round(2**15 * blocks.push(piece.values[:, 0])).clip(-(2**15), 2**15 - 1)
            sys.stdout.buffer.writelines(b"C" + row.tobytes() for row in counts.astype("<i2"))
