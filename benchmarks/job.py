"""The processor time of a whole job, from files to files and warm, beside the stock libraries.

Nothing is received or sent: `benchmarks.pipeline` times that too, by the clock. The baseline finds no
segments or veins, so hepacs leaves them out too.
"""

import tempfile
from pathlib import Path

from benchmarks import stock_service
from benchmarks.real import three_phases, unpack
from benchmarks.registration import processor_seconds
from hepacs.imaging.dicom.instances import files_in
from hepacs_workers.analysis import Analysis, Request
from hepacs_workers.phantom import write_study
from hepacs_workers.pipeline import STAGES, run_stages
from hepacs_workers.writers.result_folder import replace_files


def ours(files, is_one_phase, out):
    analysis = Analysis(Request(files, arterial_only=is_one_phase))
    run_stages(analysis, [stage for stage in STAGES if stage.name != "anatomy"])
    replace_files(analysis, out, keep=None)
    return analysis.result


def stock(files, segmenter, out):
    for number, dataset in enumerate(stock_service.analyse(files, segmenter)):
        dataset.save_as(out / f"stock{number}.dcm")


def main(folder):
    segmenter, out = stock_service.stock_segmenter(), folder / "out"
    out.mkdir()
    cases = {
        "A small phantom, to warm up": (write_study(folder / "phantom", matrix=128, slices=40), True),
        "MR": (files_in(unpack("delayed_mr", folder)), True),
        "Three-phase CT": (three_phases(folder), False),
    }
    for name, (files, is_one_phase) in cases.items():
        result, seconds = processor_seconds(ours, files, is_one_phase, out)
        _, baseline = processor_seconds(stock, files, segmenter, out)
        lesion = max((each.long_axis_mm for each in result.lesions), default=0)
        print(
            f"{name}, {len(files)} images, {result.status}, lesion {lesion:.0f} mm: {seconds:.1f} s, "
            f"stock {baseline:.1f} s, ratio {baseline / seconds:.1f}",
            flush=True,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
