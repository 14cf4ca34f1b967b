"""How often confidence intervals cover the true bounds, in simulated studies."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

import cfbounds
from benchmarks import problems
from benchmarks.child import Work
from benchmarks.markdown import NOTHING, duration, megabytes, table
from benchmarks.measuring import measure
from benchmarks.settings import Settings

LEVEL = 0.95
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Study:
    """A true law, given its first variable, of which each state is an arm with so many units."""

    name: str
    graph: str
    variables: str  # one letter for each axis of the law
    law: np.ndarray
    units: int
    query: str

    def model(self, weights: np.ndarray, kind: str) -> cfbounds.Model:
        """Return the model whose cells have these weights, of the kind "count" or "probability"."""
        cells = np.indices(weights.shape).reshape(weights.ndim, -1).tolist()
        columns = dict(zip(self.variables, cells, strict=True)) | {"w": weights.ravel().tolist()}
        data = cfbounds.read_data(columns, given=self.variables[0], **{kind: "w"})
        return cfbounds.Model(self.graph, data=data)


def prepare(study: Study, samples: int, rng: np.random.Generator) -> Work:
    """Return the work of the simulation: the true bounds, and an interval or None a sample."""
    truth = study.model(study.law, "probability").bounds(study.query)

    def interval() -> tuple[float, float] | None:
        counts = rng.multinomial(study.units, study.law.reshape(len(study.law), -1))
        try:
            model = study.model(counts.reshape(study.law.shape), "count")
            found = model.bounds(study.query, confidence=LEVEL)
        except cfbounds.InfeasibleError:
            return None
        is_empty = any(note.startswith("No model lies in") for note in found.notes)
        return None if is_empty else found.confidence_interval

    return lambda: ((truth.lower, truth.upper), [interval() for _ in range(samples)])


def report(settings: Settings) -> Iterator[str]:
    """Yield the section."""
    samples = 5 if settings.quick else 200
    yield "## Coverage of confidence intervals"
    yield (
        f"Each model is sampled {samples} times. A {LEVEL:.0%} interval covers if it holds the "
        "whole of the true bounds. A sample that rejects the model counts as a miss, and is left "
        "out of the mean width. The instrument on the boundary is table 8.1 of Pearl's Causality "
        "(2009)."
    )
    rows = []
    for study in studies(settings):
        rng = settings.rng(f"{study.name} {study.units}")
        run = measure(prepare, study, samples, rng, cap=30 + samples, repeat=False)
        if run.failure:
            rows.append((study.name, study.units, *[NOTHING] * 4, *run.cells))
            continue
        (lower, upper), intervals = run.answer
        given = [interval for interval in intervals if interval]
        covered = sum(low - _ROUNDING <= lower and upper <= high + _ROUNDING for low, high in given)
        width = f"{statistics.mean(high - low for low, high in given):.3f}" if given else NOTHING
        figures = f"{covered / samples:.1%}", samples - len(given), f"{upper - lower:.3f}", width
        cost = duration(run.seconds / samples), megabytes(run.memory)
        rows.append((study.name, study.units, *figures, *cost))
    header = "Model", "Units an arm", "Coverage", "Rejected", "True width", "Mean width"
    yield table((*header, "Mean time", "Memory"), rows)


def studies(settings: Settings) -> list[Study]:
    instrument, effect = "Z -> X -> Y; X <-> Y", "E[Y(X=1) - Y(X=0)]"
    boundary = np.array([[[0.55, 0], [0.45, 0]], [[0.45, 0], [0, 0.55]]])
    drawn = problems.instrument(2, settings.rng("coverage")).factors["X", "Y"]
    trial = np.array([[0.7, 0.3], [0.4, 0.6]])
    return [
        Study("instrument on the boundary", instrument, "ZXY", boundary, 500, effect),
        Study("random instrument", instrument, "ZXY", drawn, 500, effect),
        Study("random instrument", instrument, "ZXY", drawn, 20, effect),
        Study("trial, necessity", "X -> Y", "XY", trial, 500, "P(Y(X=0)=0 | X=1, Y=1)"),
    ]
