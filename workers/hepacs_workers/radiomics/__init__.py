"""Radiomic features, under PyRadiomics's names and with its values."""

from hepacs_workers.radiomics.extraction import Engine, extract_features, extract_from_array, warm_up
from hepacs_workers.radiomics.settings import RadiomicsSettings, default_settings, read_parameters

__all__ = [
    "Engine",
    "RadiomicsSettings",
    "default_settings",
    "extract_features",
    "extract_from_array",
    "read_parameters",
    "warm_up",
]
