"""Boot a radio node on QEMU, feed it a file's readings, and print the packets that get through.

python radio.py readings.csv | eigenstream decode - --output rebuilt.csv
"""

import random
import sys

from eigenstream import ISVD, export, link
from eigenstream.io import open_source

WINDOW, COMPONENTS, ERROR = 64, 24, 0.14
LOSS = 0.1  # the share of packets that the air takes

air = random.Random(0)
with open_source(sys.argv[1]) as source:
    blocks = [block.values for block in source]

tracker = ISVD(COMPONENTS, forgetting_factor=0.9995, random_state=0)
node = link.Encoder(tracker, ERROR, window=WINDOW, n_features=WINDOW * blocks[0].shape[1])
with export.board.Board(export.build(node)) as board:
    for readings in blocks:
        for packet in board.packets(readings):
            if air.random() >= LOSS:
                print(packet.hex())
