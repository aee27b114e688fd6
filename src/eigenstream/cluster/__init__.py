"""Engines for several processes: ``cluster.mpi`` splits channels, ``cluster.dask`` samples."""
