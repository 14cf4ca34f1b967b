"""Both ends of a program in SCIP, at the tolerance that cfbounds uses."""

import pyscipopt

GAP = 1e-6


def both_ends(model: pyscipopt.Model, objective: pyscipopt.Variable) -> tuple[float, float]:
    """Return the proven least and greatest values of a variable."""
    model.hideOutput()
    model.setParam("limits/absgap", GAP)
    ends = []
    for sense in ("minimize", "maximize"):
        model.setObjective(objective, sense)
        model.optimize()
        if model.getStatus() not in ("optimal", "gaplimit"):
            raise RuntimeError(f"SCIP says {model.getStatus()}")
        ends.append(model.getDualbound())
        model.freeTransform()
    return ends[0], ends[1]
