"""The feature classes, and the names of their features."""

from hepacs_workers.radiomics.classes import first_order, glcm, ngtdm, shape, size_matrices

TEXTURES = {
    "glcm": glcm.glcm_features,
    "gldm": size_matrices.gldm_features,
    "glrlm": size_matrices.glrlm_features,
    "glszm": size_matrices.glszm_features,
    "ngtdm": ngtdm.ngtdm_features,
}
DEFAULT_NAMES = {
    "shape": sorted(shape.NAMES),
    "firstorder": sorted(first_order.NAMES),
    "glcm": sorted(glcm.NAMES),
    "gldm": sorted(size_matrices.GLDM_NAMES.values()),
    "glrlm": sorted(size_matrices.GLRLM_NAMES.values()),
    "glszm": sorted(size_matrices.GLSZM_NAMES.values()),
    "ngtdm": sorted(ngtdm.NAMES),
}
# PyRadiomics gives these, which follow from others, only when they are named.
FEATURE_NAMES = DEFAULT_NAMES | {
    "shape": [*shape.NAMES, "Compactness1", "Compactness2", "SphericalDisproportion"],
    "firstorder": [*first_order.NAMES, "StandardDeviation"],
}
