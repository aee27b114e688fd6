"""The work of `network` and `doa`: from files to a simulation or to bearings."""
