"""Which parameter files hepacs's own kernels can follow."""

import pywt

from hepacs_workers.radiomics.classes import FEATURE_NAMES
from hepacs_workers.radiomics.filters import FILTERS
from hepacs_workers.radiomics.resampling import INTERPOLATORS
from hepacs_workers.radiomics.settings import RadiomicsSettings

# The mask always lies on the image's grid here, and diagnostics are no features.
_WITHOUT_EFFECT = {"additionalInfo", "correctMask", "geometryTolerance"}
_ONLY_AT_DEFAULT: dict[str, object] = {
    "distances": [1],
    "gldm_a": 0,
    "label_channel": 0,
    "level": 1,
    "start_level": 0,
    "symmetricalGLCM": True,
    "weightingNorm": None,
}


def not_covered(settings: RadiomicsSettings) -> list[str]:
    """What `settings` ask for that needs PyRadiomics itself."""
    gaps = [f"image type {name}" for name in settings.image_types if name not in FILTERS]
    for options in map(settings.options, (None, *settings.image_types)):
        for name, value in (options.model_extra or {}).items():
            if name not in _WITHOUT_EFFECT and (name, value) not in _ONLY_AT_DEFAULT.items():
                gaps.append(f"setting {name}")
        if options.interpolator is not None and options.interpolator not in INTERPOLATORS:
            gaps.append(f"interpolator {options.interpolator}")
        if options.wavelet not in pywt.wavelist(kind="discrete"):
            gaps.append(f"wavelet {options.wavelet}")
    if not settings.featureClass and settings.options().force2D:
        gaps.append("feature class shape2D")
    for feature_class, names in settings.featureClass.items():
        if feature_class not in FEATURE_NAMES:
            gaps.append(f"feature class {feature_class}")
        else:
            gaps += [f"feature {name}" for name in names if name not in FEATURE_NAMES[feature_class]]
    return list(dict.fromkeys(gaps))
