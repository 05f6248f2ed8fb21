"""Runs the benchmarks in turn, each in its own process: python -m benchmarks [NAME ...]"""

import subprocess
import sys
from pathlib import Path


def names():
    modules = sorted(Path(__file__).parent.glob("[!_]*.py"))
    not_benchmarks = {"real", "stock_reports", "stock_service"}
    return [module.stem for module in modules if module.stem not in not_benchmarks]


failed = []
for name in sys.argv[1:] or names():
    print(f"\n== {name}", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]).returncode:
        failed.append(name)
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
