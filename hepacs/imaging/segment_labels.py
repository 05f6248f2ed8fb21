"""What the segments of a person's segmentation are, from their names and codes."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from hepacs.domain.errors import InputError
from hepacs.imaging.volume import LIVER, TUMOUR

OTHER = 0
"""A structure that is known to be neither the whole liver nor a tumour."""

# SNOMED CT, and the SNOMED RT forms that older tools write.
_LIVER_CODES = {"10200004", "T-62000"}
_LESION_CODES = {
    *("4147007", "M-03000"),  # mass
    *("108369006", "M-8FFFF"),  # neoplasm
    *("52988006", "M-01100"),  # lesion
    *("86049000", "M-80003"),  # primary malignant neoplasm
    *("27925004", "M-03010"),  # nodule
    *("25370001", "M-81703", "109841003"),  # hepatocellular carcinoma
}
_ANATOMY_CATEGORIES = {"91723000", "123037004", "T-D000A", "T-D0005"}
_UNSPECIFIC = re.compile(r"(soft )?tissue|organ|(anatomical|body) structure|")

_LESION = (
    r"(tumou?r(s|en?)?|tumeurs?|l[eäé]sion(s|en)?|mass(es)?|neoplasms?|nodules?|carcinomas?|cancers?|hcc"
    r"|hepatomas?|metastas[ie]s|satellites?|gtv)"
)
_LESION_WORDS = re.compile(rf"\b{_LESION}\b(?! free)|肿瘤|腫瘍|肝癌|病灶|종양")
# A liver's name may speak of lesions too: "non-tumour liver", "liver without tumours".
_LIVER_WORDS = re.compile(
    rf"(whole |total |normal |healthy |non {_LESION} |{_LESION} free )?"
    r"(liver|leber|foie|h[ií]gado|fegato|肝脏?|肝臓|간)( parenchyma| segmentation| mask| volume)?"
    rf"( (with|without|w o|minus|plus|and|incl|including|excl|excluding) {_LESION}| {_LESION} (in|ex)cluded)?"
)
_OTHER_WORDS = re.compile(
    r"\b(background|vein|vena|venous|portal|arter(y|ie)|aorta|ivc|vessel|duct|gall ?bladder|spleen|kidney"
    r"|renal|adrenal|pancreas|stomach|o?esophagus|duodenum|bowel|colon|bladder|lung|heart|bone|rib|spine"
    r"|spinal|vertebrae?|muscle|fat|skin|cyst|ha?emangioma|lymph|couinaud|lobe|remnant|resection|hepatectomy"
    r"|margin|(left|right) (hemi)?liver|liver segment|segment (i{1,3}|iv[ab]?|vi{0,3}))s?\b"
)
# These say where in the liver a lesion is, or in which phase it was drawn.
_PLACES = re.compile(
    r"\b(lobe|(left|right) liver|(liver )?segment( \w+)?|couinaud|portal( venous)?|venous)\b"
)


@dataclass(frozen=True)
class SegmentDescription:
    name: str
    code: str = ""
    code_meaning: str = ""
    category: str = ""
    """The code of the category, such as anatomical structure."""


def label_of_name(name: str) -> int | None:
    """LIVER, TUMOUR or OTHER. None if the name says nothing, or two things, as "kidney tumour" does."""
    words = _words(name)
    if _LIVER_WORDS.fullmatch(words):
        return LIVER
    if _LESION_WORDS.search(words):
        return None if _OTHER_WORDS.search(_PLACES.sub("", words)) else TUMOUR
    return OTHER if _OTHER_WORDS.search(words) else None


def labels_of(segments: Mapping[int, SegmentDescription], drawn: Collection[int]) -> dict[int, int]:
    """LIVER, TUMOUR or OTHER for the number of each segment in `drawn`, the ones that hold voxels.

    Raises InputError for one that is not understood, since it may be a tumour.
    """
    if undescribed := sorted(set(drawn) - set(segments)):
        raise InputError(f"it holds a segment {undescribed[0]} that it does not describe")
    codes = Counter(segments[number].code for number in drawn)
    labels, livers = {}, set()
    for number in sorted(drawn):
        segment = segments[number]
        label = _label_of(segment, shares_its_code=codes[segment.code] > 1)
        # An editor calls a new segment "Liver_1" if the last was the liver.
        if label is None or (label == LIVER and _words(segment.name) in livers):
            raise InputError(
                f'it is not clear what its segment "{segment.name[:64]}" is. '
                "Name it Liver, Tumour or after its organ, or delete it"
            )
        labels[number] = label
        livers |= {_words(segment.name)} if label == LIVER else set()
    if not any(labels.values()):
        raise InputError("none of its segments outlines the liver or a lesion")
    return labels


def _label_of(segment: SegmentDescription, shares_its_code: bool) -> int | None:
    """Editors give each new segment the code of the one before, so a name outweighs a code."""
    named, coded = label_of_name(segment.name), _label_of_code(segment)
    if coded == TUMOUR:
        # Whichever of the two were believed, a tumour could be lost or made up.
        return (
            None if named == LIVER or _OTHER_WORDS.search(_PLACES.sub("", _words(segment.name))) else TUMOUR
        )
    if named is not None or _LESION_WORDS.search(_words(segment.name)):
        return named
    return None if shares_its_code else coded


def _label_of_code(segment: SegmentDescription) -> int | None:
    if segment.code in _LESION_CODES:
        return TUMOUR
    if segment.code in _LIVER_CODES:
        return LIVER
    if (meant := label_of_name(segment.code_meaning)) is not None:
        return meant
    is_anatomy = segment.category in _ANATOMY_CATEGORIES
    return OTHER if is_anatomy and not _UNSPECIFIC.fullmatch(_words(segment.code_meaning)) else None


def _words(text: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text)
    return " ".join(re.findall(r"[^\W\d_]+", spaced.lower()))
