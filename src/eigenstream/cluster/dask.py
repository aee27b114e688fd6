"""StreamingPCA on Dask: fit each partition or file, and merge the models in a tree.

Only models need to travel. Tasks never change their inputs, so
Dask can run them again after losing a worker.
"""

import copy
import logging
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from sklearn.base import clone

from eigenstream.extras import require
from eigenstream.trackers.streaming_pca import StreamingPCA
from eigenstream.trackers.validation import SampleError

#: Models merged by one task.
_FAN_IN = 4
_CONNECT_SECONDS = 10
# Dask has glibc hand back memory at once, and each block's temporaries then fault in afresh.
_MALLOC = {"MALLOC_TRIM_THRESHOLD_": 2**26, "MALLOC_MMAP_THRESHOLD_": 2**25}

#: Yields a file's rows in blocks, and may return a summary of the file.
Reader = Callable[[Any], Generator[Any, None, Any]]
#: A model of consecutive parts of the stream, and those parts' summaries.
_Result = tuple[StreamingPCA, list[Any]]


def fit(model: StreamingPCA, data: Any, client: Any = None) -> StreamingPCA:
    """Return a clone of ``model`` fitted to a Dask array or DataFrame.

    The partitions count as one stream, in order, so means and forgetting come out as in a
    serial fit. With the exact covariance the result equals the serial one to rounding, except
    that ``missing="fill"`` fills a partition's gaps from that partition alone.

    Parameters
    ----------
    model : StreamingPCA
        Gives the parameters, and is left as it is.
    data : Dask array or DataFrame of shape (n_samples, n_features)
    client : distributed.Client, optional
        Where to run. By default, wherever Dask computes by default.
    """
    dask = require("dask", "dask")
    _check_model(model)
    if not hasattr(data, "to_delayed") or getattr(data, "ndim", None) != 2:
        raise ValueError(
            f"data must be a 2-D Dask array or DataFrame, not {type(data).__name__} with "
            f"ndim={getattr(data, 'ndim', None)}. For data in memory, call model.fit."
        )
    if hasattr(data, "rechunk"):
        partitions = data.rechunk({1: -1}).to_delayed().ravel()
    else:
        partitions = data.to_delayed()
    task = dask.delayed(partial(_fit_partition, clone(model)))
    leaves = [task(rows, index) for index, rows in enumerate(partitions)]
    return _merge_in_tree(leaves, client)[0]


def fit_files(
    model: StreamingPCA, paths: Sequence[Any], read: Reader, scheduler: str | None = None
) -> tuple[StreamingPCA, list[Any]]:
    """Return a clone of ``model`` fitted to files, in order, and what ``read`` said of each.

    ``read(path)`` runs on a worker. It is a generator of blocks of rows, so a file of any size
    takes fixed memory, and its return value is the file's summary. ``scheduler`` is the address
    of a cluster whose workers can open the paths. Without one, a cluster runs on loopback for
    the length of the call.
    """
    dask = require("dask", "dask")
    _check_model(model)
    if not paths:
        raise ValueError("There are no files to fit. Give at least one path.")
    # As a shared input, the model would draw every task to the worker that holds it.
    task = dask.delayed(partial(_fit_file, clone(model), read))
    leaves = [task(path) for path in paths]
    with connect(scheduler, max_workers=len(paths)) as client:
        return _merge_in_tree(leaves, client)


@contextmanager
def connect(scheduler: str | None = None, max_workers: int | None = None) -> Iterator[Any]:
    """A client of ``scheduler``, or of a new cluster on loopback with one process a core."""
    distributed = require("distributed", "dask")
    with ExitStack() as stack:
        target = scheduler
        if target is None:
            cores = require("dask.system", "dask").CPU_COUNT
            environment = {
                "distributed.nanny.pre-spawn-environ." + name: value
                for name, value in _MALLOC.items()
            }
            stack.enter_context(require("dask", "dask").config.set(environment))
            cluster = distributed.LocalCluster(
                n_workers=min(cores, max_workers or cores),
                threads_per_worker=1,
                host="127.0.0.1",
                # Dask serves HTTP even without a dashboard, by default on every interface.
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                # A task's error reaches the caller; the workers need not print it too.
                silence_logs=logging.CRITICAL,
            )
            target = stack.enter_context(cluster)
        try:
            client = distributed.Client(target, timeout=_CONNECT_SECONDS)
        except (OSError, ValueError) as error:
            raise ValueError(
                f"No Dask scheduler answers at {scheduler!r} ({error}). Give the address that "
                "`dask scheduler` printed, or none for a cluster on this machine."
            ) from error
        yield stack.enter_context(client)


def _check_model(model: object) -> None:
    if not isinstance(model, StreamingPCA):
        raise ValueError(f"{type(model).__name__} models cannot be merged. Use StreamingPCA.")


def _merge_in_tree(level: list[Any], client: Any) -> _Result:
    task = require("dask", "dask").delayed(_merge)
    while len(level) > 1:
        level = [task(*level[start : start + _FAN_IN]) for start in range(0, len(level), _FAN_IN)]
    model, summaries = level[0].compute(scheduler=client)
    if not getattr(model, "n_samples_seen_", 0):
        raise ValueError(
            f"There is no sample to learn with missing={model.missing!r}. "
            "Give at least one row; rows with gaps need missing='fill'."
        )
    return model, summaries


def _fit_partition(untrained: StreamingPCA, rows: Any, index: int) -> _Result:
    model = clone(untrained)
    _learn(model, rows, f"Partition {index}")
    return _without_buffer(model), []


def _fit_file(untrained: StreamingPCA, read: Reader, path: Any) -> _Result:
    model, blocks, n_rows = clone(untrained), read(path), 0
    while True:
        try:
            rows = next(blocks)
        except StopIteration as end:
            return _without_buffer(model), [end.value]
        _learn(model, rows, f"{path}, in the block after row {n_rows}" if n_rows else str(path))
        n_rows += rows.shape[0]


def _learn(model: StreamingPCA, rows: Any, place: str) -> None:
    try:
        model.partial_fit(rows)
    except SampleError as error:
        raise ValueError(f"{place}: {error}") from error


def _without_buffer(model: StreamingPCA) -> StreamingPCA:
    """Merging takes in the buffered rows, so that no samples travel."""
    return clone(model).merge(model)


def _merge(first: _Result, *others: _Result) -> _Result:
    model, summaries = copy.deepcopy(first[0]), list(first[1])
    for other, more in others:
        model.merge(other)
        summaries += more
    return model, summaries
