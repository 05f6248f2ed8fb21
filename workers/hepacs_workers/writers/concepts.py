"""The standard codes in the reports. The private ones are in hepacs.domain.codes."""

from hepacs.domain.codes import Code

ANATOMICAL_STRUCTURE = Code("91723000", "Anatomical Structure", "SCT")
ABNORMAL_STRUCTURE = Code("49755003", "Morphologically Abnormal Structure", "SCT")
LIVER = Code("10200004", "Liver", "SCT")
MASS = Code("4147007", "Mass", "SCT")
NEOPLASM = Code("108369006", "Neoplasm", "SCT")
SEGMENTATION = Code("113076", "Segmentation", "DCM")
SOURCE_IMAGE = Code("121322", "Source image for image processing operation", "DCM")
ARTIFICIAL_INTELLIGENCE = Code("123110", "Artificial Intelligence", "DCM")

MEASUREMENT_REPORT = Code("126000", "Imaging Measurement Report", "DCM")
LANGUAGE = Code("121049", "Language of Content Item and Descendants", "DCM")
ENGLISH = Code("en", "English", "RFC5646")
OBSERVER_TYPE = Code("121005", "Observer Type", "DCM")
DEVICE = Code("121007", "Device", "DCM")
DEVICE_UID = Code("121012", "Device Observer UID", "DCM")
DEVICE_NAME = Code("121013", "Device Observer Name", "DCM")
PROCEDURE = Code("121058", "Procedure reported", "DCM")
PROCEDURES = {
    "CT": Code("25045-6", "CT unspecified body region", "LN"),
    "MR": Code("25056-3", "MRI unspecified body region", "LN"),
}
IMAGE_LIBRARY = Code("111028", "Image Library", "DCM")
IMAGE_LIBRARY_GROUP = Code("126200", "Image Library Group", "DCM")
IMAGING_MEASUREMENTS = Code("126010", "Imaging Measurements", "DCM")
QUALITATIVE_EVALUATIONS = Code("C0034375", "Qualitative Evaluations", "UMLS")
MEASUREMENT_GROUP = Code("125007", "Measurement Group", "DCM")
TRACKING_ID = Code("112039", "Tracking Identifier", "DCM")
TRACKING_UID = Code("112040", "Tracking Unique Identifier", "DCM")
FINDING = Code("121071", "Finding", "DCM")
FINDING_SITE = Code("363698007", "Finding Site", "SCT")
REFERENCED_SEGMENT = Code("121191", "Referenced Segment", "DCM")
SOURCE_SERIES = Code("121232", "Source series for segmentation", "DCM")
SOURCE_OF_MEASUREMENT = Code("121112", "Source of Measurement", "DCM")
ALGORITHM_NAME = Code("111001", "Algorithm Name", "DCM")
ALGORITHM_VERSION = Code("111003", "Algorithm Version", "DCM")
COMMENT = Code("121106", "Comment", "DCM")
VOLUME = Code("118565006", "Volume", "SCT")
LONG_AXIS = Code("103339001", "Long Axis", "SCT")

REJECTED_FOR_SAFETY = Code("113037", "Rejected for Patient Safety Reasons", "DCM")

MILLIMETRE = Code("mm", "millimeter", "UCUM")
SQUARE_MILLIMETRE = Code("mm2", "square millimeter", "UCUM")
CUBIC_MILLIMETRE = Code("mm3", "cubic millimeter", "UCUM")
CUBIC_CENTIMETRE = Code("cm3", "cubic centimeter", "UCUM")
PER_CENT = Code("%", "percent", "UCUM")
NO_UNIT = Code("1", "no units", "UCUM")

# Shape alone: intensity features are computed after normalising, and then have no unit to report.
KEY_RADIOMICS = {
    "original_shape_MeshVolume": (Code("RNU0", "Volume of Mesh", "IBSI"), CUBIC_MILLIMETRE),
    "original_shape_SurfaceArea": (Code("C0JK", "Surface Area of Mesh", "IBSI"), SQUARE_MILLIMETRE),
    "original_shape_Maximum3DDiameter": (Code("L0JK", "Maximum 3D Diameter of a Mesh", "IBSI"), MILLIMETRE),
    "original_shape_MajorAxisLength": (Code("TDIC", "Major Axis in 3D Length", "IBSI"), MILLIMETRE),
    "original_shape_Sphericity": (Code("QCFX", "Sphericity", "IBSI"), NO_UNIT),
    "original_shape_Elongation": (Code("Q3CK", "Elongation", "IBSI"), NO_UNIT),
    "original_shape_Flatness": (Code("N17B", "Flatness", "IBSI"), NO_UNIT),
}
