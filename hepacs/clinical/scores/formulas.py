"""Published scores and stages, as printed.

Each function is named after the variable that it computes, and each parameter after the variable that it
takes, in that variable's unit. A choice is its place among the variable's choices, and yes is 1. Every
formula moves one way with each input, so its two extremes are enough to judge a bound or a missing value.
"""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass

from hepacs.clinical.vocabulary.laboratory import BILIRUBIN_UMOL_PER_MG_DL, CREATININE_UMOL_PER_MG_DL

Function = Callable[..., float]


@dataclass(frozen=True)
class Formula:
    function: Function
    inputs: tuple[str, ...]
    falls_with: tuple[str, ...]


FORMULAS: dict[str, Formula] = {}
"""In an order in which each comes after those that it needs."""


def _formula(*falls_with: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        inputs = tuple(inspect.signature(function).parameters)
        FORMULAS[function.__name__] = Formula(function, inputs, falls_with)
        return function

    return register


def _mg_dl(bilirubin: float) -> float:
    # Rounded, so that 3 mg/dL is still exactly 3 after its way through umol/L.
    return round(bilirubin / BILIRUBIN_UMOL_PER_MG_DL, 9)


def _above_zero(value: float) -> float:
    return max(value, 1e-9)


def _whole(value: float) -> int:
    return math.floor(value + 0.5)


@_formula("height")
def bmi(weight: float, height: float) -> float:
    return weight / (height / 100) ** 2


@_formula()
def standard_liver_volume(height: float, weight: float) -> float:
    """Urata, on the body surface of Du Bois."""
    return 706.2 * 0.007184 * height**0.725 * weight**0.425 + 2.4


@_formula("standard_liver_volume")
def planned_remnant(remnant_volume: float, standard_liver_volume: float) -> float:
    return 100 * remnant_volume / standard_liver_volume


@_formula()
def neutrophils(wbc: float, neutrophil_share: float) -> float:
    return wbc * neutrophil_share / 100


@_formula()
def lymphocytes(wbc: float, lymphocyte_share: float) -> float:
    return wbc * lymphocyte_share / 100


@_formula()
def monocytes(wbc: float, monocyte_share: float) -> float:
    return wbc * monocyte_share / 100


@_formula("lymphocytes")
def nlr(neutrophils: float, lymphocytes: float) -> float:
    return neutrophils / _above_zero(lymphocytes)


@_formula("lymphocytes")
def plr(platelets: float, lymphocytes: float) -> float:
    return platelets / _above_zero(lymphocytes)


@_formula("monocytes")
def lmr(lymphocytes: float, monocytes: float) -> float:
    return lymphocytes / _above_zero(monocytes)


@_formula("albumin")
def albi(bilirubin: float, albumin: float) -> float:
    """Johnson, J Clin Oncol 2015."""
    return 0.66 * math.log10(bilirubin) - 0.085 * albumin


@_formula()
def albi_grade(albi: float) -> float:
    return 1 + (albi > -2.60) + (albi > -1.39)


@_formula("albumin")
def child_pugh_score(
    bilirubin: float, albumin: float, inr: float, ascites: float, encephalopathy: float
) -> float:
    """Pugh, Br J Surg 1973. The middle band of bilirubin is printed as 34-51 umol/L and as 2-3 mg/dL."""
    jaundice = (bilirubin >= 34) + (_mg_dl(bilirubin) > 3)
    synthesis = (albumin <= 35) + (albumin < 28) + (inr >= 1.7) + (inr > 2.3)
    return 5 + jaundice + synthesis + ascites + encephalopathy


@_formula()
def child_pugh(child_pugh_score: float) -> float:
    return (child_pugh_score >= 7) + (child_pugh_score >= 10)


@_formula()
def meld(creatinine: float, bilirubin: float, inr: float, dialysis: float) -> float:
    kidney = 4 if dialysis else min(max(creatinine / CREATININE_UMOL_PER_MG_DL, 1), 4)
    liver = 3.78 * math.log(max(_mg_dl(bilirubin), 1)) + 11.2 * math.log(max(inr, 1))
    return _whole(min(9.57 * math.log(kidney) + liver + 6.43, 40))


@_formula("sodium")
def meld_na(meld: float, sodium: float) -> float:
    """OPTN Policy 9.1 of 2016, which adjusts the MELD after it is rounded."""
    deficit = 137 - min(max(sodium, 125), 137) if meld > 11 else 0
    return _whole(meld + 1.32 * deficit - 0.033 * meld * deficit)


@_formula("platelets", "alt")
def fib4(age: float, ast: float, platelets: float, alt: float) -> float:
    """Sterling, Hepatology 2006."""
    return age * ast / (platelets * math.sqrt(alt))


@_formula("ast_upper_limit", "platelets")
def apri(ast: float, ast_upper_limit: float, platelets: float) -> float:
    """Wai, Hepatology 2003."""
    return 100 * ast / ast_upper_limit / platelets


@_formula()
def decompensation_risk(portal_hypertension: float, major_resection: float, meld: float) -> float:
    """Citterio, JAMA Surg 2016."""
    if portal_hypertension and major_resection:
        return 2
    return bool(portal_hypertension or major_resection or meld > 9)


def _few_and_small(tumour_size: float, tumour_count: float) -> bool:
    return tumour_count <= 3 and tumour_size <= 3


@_formula("transplant_candidate")
def bclc(
    tumour_size: float,
    tumour_count: float,
    macrovascular_invasion: float,
    metastasis: float,
    ecog: float,
    child_pugh: float,
    transplant_candidate: float,
) -> float:
    """Reig, J Hepatol 2022."""
    if ecog >= 3 or (child_pugh == 2 and not transplant_candidate):
        return 4
    if macrovascular_invasion or metastasis or ecog >= 1:
        return 3
    if tumour_count == 1:
        return tumour_size > 2
    return 1 if _few_and_small(tumour_size, tumour_count) else 2


@_formula()
def milan(tumour_size: float, tumour_count: float, macrovascular_invasion: float, metastasis: float) -> float:
    small = (tumour_count == 1 and tumour_size <= 5) or _few_and_small(tumour_size, tumour_count)
    return bool(macrovascular_invasion or metastasis or not small)


@_formula()
def up_to_seven(tumour_size: float, tumour_count: float) -> float:
    """Mazzaferro, Lancet Oncol 2009."""
    return tumour_size + tumour_count > 7


@_formula()
def ajcc_t(
    tumour_size: float,
    tumour_count: float,
    macrovascular_invasion: float,
    major_vein_invasion: float,
    adjacent_invasion: float,
) -> float:
    """Before surgery, so microscopic invasion, which can turn T1b into T2, is not counted."""
    if major_vein_invasion or adjacent_invasion:
        return 4
    if tumour_count > 1:
        return 3 if tumour_size > 5 else 2
    return 1 + macrovascular_invasion if tumour_size > 2 else 0


@_formula()
def ajcc_stage(ajcc_t: float, nodal_metastasis: float, distant_metastasis: float) -> float:
    return 6 if distant_metastasis else 5 if nodal_metastasis else ajcc_t


@_formula("albumin")
def okuda(over_half_of_liver: float, ascites: float, albumin: float, bilirubin: float) -> float:
    signs = over_half_of_liver + (ascites > 0) + (albumin < 30) + (_mg_dl(bilirubin) > 3)
    return (signs >= 1) + (signs >= 3)


@_formula()
def clip(
    child_pugh: float, tumour_count: float, over_half_of_liver: float, afp: float, portal_vein_invasion: float
) -> float:
    """Hepatology 1998."""
    return child_pugh + (2 if over_half_of_liver else tumour_count > 1) + (afp >= 400) + portal_vein_invasion


@_formula()
def jis(
    child_pugh: float,
    tumour_size: float,
    tumour_count: float,
    macrovascular_invasion: float,
    bile_duct_invasion: float,
    metastasis: float,
) -> float:
    """Kudo, 2003."""
    faults = (tumour_count > 1) + (tumour_size > 2) + max(macrovascular_invasion, bile_duct_invasion)
    return child_pugh + (3 if metastasis else faults)


@_formula()
def tnm5_stage(
    tumour_size: float,
    tumour_count: float,
    macrovascular_invasion: float,
    major_vein_invasion: float,
    adjacent_invasion: float,
    bilobar: float,
    nodal_metastasis: float,
    distant_metastasis: float,
) -> float:
    """The fifth edition, of 1997, without its subgroups, and without microscopic invasion."""
    if distant_metastasis or major_vein_invasion or adjacent_invasion or (bilobar and tumour_count > 1):
        return 3
    return 2 if nodal_metastasis else min((tumour_count > 1) + (tumour_size > 2) + macrovascular_invasion, 2)


@_formula()
def cupi(
    tnm5_stage: float, symptoms: float, ascites: float, afp: float, bilirubin: float, alp: float
) -> float:
    """Leung, Cancer 2002, on the TNM edition of its time."""
    stage = (-3, -3, -1, 0)[int(tnm5_stage)]
    jaundice = 0 if bilirubin < 34 else 3 if bilirubin < 52 else 4
    return stage - 4 * (not symptoms) + 3 * (ascites > 0) + 2 * (afp >= 500) + jaundice + 3 * (alp >= 200)


@_formula()
def cupi_risk(cupi: float) -> float:
    return (cupi >= 2) + (cupi >= 8)


@_formula()
def afp_model(tumour_size: float, tumour_count: float, afp: float) -> float:
    size = 0 if tumour_size <= 3 else 1 if tumour_size <= 6 else 4
    return size + 2 * (tumour_count >= 4) + (0 if afp <= 100 else 2 if afp <= 1000 else 3)


@_formula()
def galad(age: float, sex: float, afp: float, afp_l3: float, dcp_mass: float) -> float:
    """Johnson, Cancer Epidemiol Biomarkers Prev 2014. DCP in mAU/mL is another scale, and is not taken."""
    markers = 2.34 * math.log10(_above_zero(afp)) + 0.04 * afp_l3 + 1.33 * math.log10(_above_zero(dcp_mass))
    return -10.08 + 0.09 * age + 1.67 * sex + markers
