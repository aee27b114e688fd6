"""Every per-sample tracker in each of its forms, found from the package's exports."""

from dataclasses import dataclass, field

from scipy.signal import lfilter

import eigenstream
from eigenstream.metrics import subspace_error
from eigenstream.trackers import frames
from eigenstream.trackers.per_sample import PerSampleTracker
from tests import reference


@dataclass
class Variant:
    method: str
    form: dict = field(default_factory=dict)

    @property
    def tracker_class(self):
        return getattr(eigenstream, eigenstream.METHODS[self.method])

    @property
    def is_minor(self):
        return "complement" in self.form

    @property
    def is_orthonormal(self):
        return self.method not in ("past", "pastd", "petrels", "nic", "ivpast")

    @property
    def paper(self):
        """The paper's parameters, which the textbook recursion takes too."""
        parameters = reference.PAPER[self.method][1] | self.form
        parameters.pop("complement", None)
        return parameters | ({"learning_rate": 0.1} if "subspace" in self.form else {})

    def suited(self, X):
        """Samples that suit the textbook recursion: IV-PAST's is chaotic on independent ones."""
        return (
            lfilter([0.3], [1, -0.95], X, axis=0).astype(X.dtype) if self.method == "ivpast" else X
        )

    def __str__(self):
        words = [
            value if isinstance(value, str) else key for key, value in self.form.items() if value
        ]
        return "-".join([self.method, *words])

    def make(self, n_components, **parameters):
        return self.tracker_class(n_components, **{"random_state": 0} | self.form | parameters)

    def seek(self, signal, **parameters):
        """A tracker of the subspace that ``signal``'s rows span, or of its complement."""
        k, n = signal.shape
        return self.make(n - k if self.is_minor else k, **parameters)

    def error(self, tracker, signal):
        truth = frames.complement(signal) if self.is_minor else signal
        return subspace_error(truth, tracker.components_)

    def textbook(self, U, X, **parameters):
        return reference.PAPER[self.method][0](U, X, **self.paper | parameters)


def _forms(tracker_class):
    parameters = tracker_class().get_params()
    if "subspace" in parameters or "complement" not in parameters:
        yield {}
    if "complement" in parameters:
        minor = {"subspace": "minor"} if "subspace" in parameters else {}
        yield from (minor | {"complement": choice} for choice in (False, True))
    if "pimc" in parameters:
        yield {"pimc": True}


ALL_FORMS = [
    Variant(method, form)
    for method in eigenstream.METHODS
    if issubclass(Variant(method).tracker_class, PerSampleTracker)
    for form in _forms(Variant(method).tracker_class)
]
#: These run just the code that another form does, so only their iterates are tested.
_REPEATS = ("frans", "ooja-complement", "nooja")
VARIANTS = [variant for variant in ALL_FORMS if str(variant) not in _REPEATS]
PRINCIPAL = [variant for variant in VARIANTS if not variant.is_minor]
