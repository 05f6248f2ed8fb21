"""Registering a real CT's other phases, beside SimpleITK with the settings of its own examples.

Times are of the processor. Both are judged by the Dice of the same liver outlines.
"""

import tempfile
import time
from pathlib import Path

import SimpleITK as sitk

from benchmarks.real import three_phases
from hepacs.domain.result import Phase
from hepacs.imaging.volume import Mask
from hepacs.models.registry import Registry
from hepacs.settings import Worker
from hepacs_export.segmentation.metrics import dice
from hepacs_workers.stages.phases import MultiphaseStudy, choose_phases, read_images, volume_of
from hepacs_workers.stages.register import register_phases
from hepacs_workers.stages.register.alignment import displacement_of
from hepacs_workers.stages.register.transforms import labels_on
from hepacs_workers.stages.segment.segmenter import Segmenters


def stock_registration(fixed, moving):
    """Rigid, on the whole images, at three resolutions."""
    images = [each.geometry.image(each.voxels) for each in (fixed, moving)]
    method = sitk.ImageRegistrationMethod()
    method.SetMetricAsMattesMutualInformation(50)
    method.SetMetricSamplingStrategy(method.RANDOM)
    method.SetMetricSamplingPercentage(0.01, seed=1)
    method.SetInterpolator(sitk.sitkLinear)
    method.SetOptimizerAsGradientDescent(1.0, 100, convergenceMinimumValue=1e-6, convergenceWindowSize=10)
    method.SetOptimizerScalesFromPhysicalShift()
    method.SetShrinkFactorsPerLevel([4, 2, 1])
    method.SetSmoothingSigmasPerLevel([2, 1, 0])
    centred = sitk.CenteredTransformInitializerFilter.GEOMETRY
    method.SetInitialTransform(sitk.CenteredTransformInitializer(*images, sitk.Euler3DTransform(), centred))
    return displacement_of(method.Execute(*images), fixed.geometry)


def processor_seconds(work, *arguments):
    started = time.process_time()
    return work(*arguments), time.process_time() - started


def liver_dice(fixed: Mask, moving: Mask, displacement):
    return dice(labels_on(moving.labels, moving.geometry, displacement, fixed.geometry) > 0, fixed.labels > 0)


def main(folder):
    segmenters, images = Segmenters.in_use(Registry(), Worker()), read_images(three_phases(folder))
    study = MultiphaseStudy.of(
        images, choose_phases(images, None, None, False, segmenter=segmenters).verdicts
    )
    volumes = {phase: volume_of(stack) for phase, stack in study.stacks.items()}
    livers = {phase: segmenters(volume).mask for phase, volume in volumes.items()}
    for phase in (Phase.PORTAL, Phase.UNENHANCED):
        pair = MultiphaseStudy(study.source, {each: study.stacks[each] for each in (Phase.ARTERIAL, phase)})
        (found,), ours = processor_seconds(register_phases, pair, livers)
        theirs, stock = processor_seconds(stock_registration, volumes[Phase.ARTERIAL], volumes[phase])
        overlaps = [
            liver_dice(livers[Phase.ARTERIAL], livers[phase], it) for it in (found.displacement, theirs)
        ]
        print(
            f"{phase}: {ours:.2f} s, SimpleITK {stock:.2f} s, ratio {stock / ours:.1f}; "
            f"Dice of the livers {overlaps[0]:.3f}, SimpleITK {overlaps[1]:.3f}",
            flush=True,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
