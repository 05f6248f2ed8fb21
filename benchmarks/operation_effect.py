"""Whether the estimates for each operation show an effect that is not there, and find one that is.

python -m benchmarks.operation_effect [COHORTS]

Each row trains on COHORTS generated cohorts (40 by default), and judges 300 new patients' estimates for each
against their true survival. It takes about 1.5 s a cohort.
"""

import sys

import numpy as np
from sklearn import config_context
from threadpoolctl import threadpool_limits

from tests.support.simulation import trial


def main(cohorts):
    for hazard_ratio in (1, 0.5):
        for patients in (150, 400):
            trials = [trial(patients, hazard_ratio, seed) for seed in range(cohorts)]
            means = ", ".join(f"{name} {np.mean([each[name] for each in trials]):.3f}" for name in trials[0])
            error = np.std([each["covered"] for each in trials], ddof=1) / np.sqrt(cohorts)
            print(
                f"{patients} patients, hazard ratio {hazard_ratio}: {means}; coverage ± {error:.3f}",
                flush=True,
            )


if __name__ == "__main__":
    with threadpool_limits(1), config_context(assume_finite=True, skip_parameter_validation=True):
        main(int(sys.argv[1]) if sys.argv[1:] else 40)
