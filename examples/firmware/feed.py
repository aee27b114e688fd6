"""Boot the firmware with a saved model, send it a file's rows, and print the basis that it returns.

python feed.py model.npz new.csv
"""

import sys

import numpy as np

import eigenstream
from eigenstream.export.targets.board import Board
from eigenstream.io import ReadOptions, open_source

model_path, data_path = sys.argv[1:]
library = eigenstream.export.build(eigenstream.load(model_path))
options = ReadOptions(expected=list(library.channels) or None)

with Board(library) as board, open_source(data_path, options) as source:
    refused = sum(np.count_nonzero(board.update(block.values)) for block in source)
    print(f"The firmware refused {refused} rows.", file=sys.stderr)
    np.savetxt(sys.stdout, board.basis(), "%.9g", delimiter=",")
