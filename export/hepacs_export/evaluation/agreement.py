"""Agreement between two judges of the same patients."""

from hepacs_export.evaluation.bootstrap import Flags, Interval, Rows, bootstrap


def kappa(first: Flags, second: Flags) -> Interval | None:
    """Cohen's kappa of two yeses or noes. None if either judge always says the same, as it is then empty."""
    if any(each.all() or not each.any() for each in (first, second)):
        return None

    def statistic(rows: Rows) -> float:
        one, other = first[rows].mean(), second[rows].mean()
        by_chance = one * (1 - other) + other * (1 - one)
        return float(1 - (first[rows] != second[rows]).mean() / by_chance) if by_chance else float("nan")

    return bootstrap(statistic, len(first))
