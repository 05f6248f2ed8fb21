"""Laboratory tests. Variables that share a spelling are told apart by their unit."""

from dataclasses import replace

from hepacs.clinical.variable import Timing
from hepacs.clinical.vocabulary._define import flag, number

BILIRUBIN_UMOL_PER_MG_DL = 17.1
CREATININE_UMOL_PER_MG_DL = 88.4

_BILIRUBIN = {"mg/dL": BILIRUBIN_UMOL_PER_MG_DL, "mg/L": BILIRUBIN_UMOL_PER_MG_DL / 10}
_PROTEIN = {"g/dL": 10}
_ENZYME = {"ukat/L": 60}
_CELLS = {"10*3/uL": 1, "/nL": 1, "G/L": 1, "/uL": 0.001, "10*6/L": 0.001, "10*4/uL": 10}
# Serology as a number: the factor to multiples of the cut-off, which for HBsAg is 0.05 IU/mL.
_INDEX = {"S/CO": 1.0, "COI": 1.0, "index": 1.0}
_DCP = "PIVKA-II, PIVKA, PIVKA-2, des-gamma-carboxy prothrombin"

# fmt: off
LABORATORY = (
    number("albumin", "Albumin", "g/L", (8, 70), "ALB, serum albumin",
           "1751-7, 61151-7, 61152-5, 2862-1, 77148-5", _PROTEIN),
    number("globulin", "Globulin", "g/L", (5, 120), "GLB, GLOB", "10834-0", _PROTEIN),
    number("bilirubin", "Total bilirubin", "umol/L", (0.5, 1200),
           "TB, TBIL, TBILI, bili, total bil, bilirubin total, serum bilirubin",
           "1975-2, 14631-6, 42719-5, 54363-7, 77137-8", _BILIRUBIN),
    number("direct_bilirubin", "Direct bilirubin", "umol/L", (0, 1000),
           "DB, DBIL, DBILI, dir bil, bilirubin direct, conjugated bilirubin",
           "1968-7, 14629-0, 15152-2, 29760-6", _BILIRUBIN),
    number("indirect_bilirubin", "Indirect bilirubin", "umol/L", (0, 1000),
           "IBIL, bilirubin indirect, unconjugated bilirubin", "1971-1, 14630-8", _BILIRUBIN),
    number("ast", "AST", "U/L", (1, 30_000),
           "ASAT, GOT, SGOT, aspartate aminotransferase, aspartate transaminase",
           "1920-8, 30239-8, 88112-8", _ENZYME),
    number("ast_upper_limit", "Upper normal limit of AST", "U/L", (15, 100), "AST ULN", "", _ENZYME,
           Timing.LASTING),
    number("alt", "ALT", "U/L", (1, 30_000),
           "ALAT, GPT, SGPT, alanine aminotransferase, alanine transaminase",
           "1742-6, 1743-4, 1744-2, 76625-3, 77144-4", _ENZYME),
    number("ggt", "GGT", "U/L", (1, 10_000),
           "gamma GT, GGTP, gamma GTP, gamma glutamyl transferase, gamma glutamyl transpeptidase", "2324-2",
           _ENZYME),
    number("alp", "Alkaline phosphatase", "U/L", (1, 10_000), "ALKP, AKP, alk phos",
           "6768-6, 1783-0", _ENZYME),
    number("ldh", "Lactate dehydrogenase", "U/L", (10, 50_000), "", "2532-0, 14804-9, 14805-6", _ENZYME),
    number("pt", "Prothrombin time", "s", (6, 200), "", "5902-2, 5964-2"),
    number("pt_activity", "Prothrombin activity", "%", (3, 200), "PT, prothrombin time, PTA, Quick",
           "5894-1"),
    number("inr", "INR", "", (0.5, 20),
           "PT-INR, international normalized ratio, international normalised ratio",
           "6301-6, 34714-6, 46418-0, 38875-1", {"1": 1, "ratio": 1, "INR": 1}),
    number("afp", "AFP", "ng/mL", (0, 10_000_000), "alpha fetoprotein, serum AFP, AFP level",
           "1834-1, 53962-7, 19176-7, 53961-9, 83072-9, 83073-7",
           {"ug/L": 1, "IU/mL": 1.21, "kIU/L": 1.21}),
    number("afp_l3", "AFP-L3", "%", (0, 100), "", "42332-7"),
    # The two kinds of assay are not interchangeable, so no factor joins them.
    number("dcp", "DCP", "mAU/mL", (0, 5_000_000), _DCP, "93768-0", {"AU/L": 1, "m[arb'U]/mL": 1}),
    number("dcp_mass", "DCP by mass", "ng/mL", (0, 1_000_000), f"DCP, {_DCP}", "34444-0", {"ug/L": 1}),
    number("cea", "CEA", "ng/mL", (0, 100_000), "carcinoembryonic antigen", "2039-6", {"ug/L": 1}),
    number("ca19_9", "CA 19-9", "U/mL", (0, 1_000_000), "", "24108-3", {"kU/L": 1}),
    number("wbc", "White cells", "10*9/L", (0.05, 500),
           "white blood cells, white blood cell count, white cell count, leukocytes, leucocytes",
           "6690-2, 26464-8, 804-5", _CELLS),
    number("platelets", "Platelets", "10*9/L", (1, 3000), "PLT, platelet, platelet count, thrombocytes",
           "777-3, 26515-7, 778-1, 49497-1", _CELLS),
    number("neutrophils", "Neutrophils", "10*9/L", (0, 200), "NEUT, ANC, neutrophil count",
           "751-8, 26499-4", _CELLS),
    number("lymphocytes", "Lymphocytes", "10*9/L", (0.01, 400), "LYM, LYMPH, lymphocyte count",
           "731-0, 26474-7", _CELLS),
    number("monocytes", "Monocytes", "10*9/L", (0, 100), "MONO, monocyte count", "742-7, 26484-6", _CELLS),
    number("neutrophil_share", "Share of neutrophils", "%", (0, 100), "neutrophils, NEUT", "770-8"),
    number("lymphocyte_share", "Share of lymphocytes", "%", (0, 100), "lymphocytes, LYM, LYMPH", "736-9"),
    number("monocyte_share", "Share of monocytes", "%", (0, 100), "monocytes, MONO", "5905-5"),
    number("haemoglobin", "Haemoglobin", "g/L", (20, 260), "Hb, HGB", "718-7, 30313-1, 30350-3", _PROTEIN),
    number("creatinine", "Creatinine", "umol/L", (8, 3000), "Cr, CREA, creat, SCr, serum creatinine",
           "2160-0, 14682-9, 38483-4, 59826-8", {"mg/dL": CREATININE_UMOL_PER_MG_DL}),
    number("sodium", "Sodium", "mmol/L", (95, 200), "Na, serum sodium", "2951-2, 2947-0",
           {"mEq/L": 1}),
    number("crp", "C-reactive protein", "mg/L", (0, 800), "", "1988-5", {"mg/dL": 10}),
    number("icg_r15", "ICG R15", "%", (0, 100), "ICG, ICG15, ICG retention", "77339-0"),
    number("hbv_dna", "HBV DNA", "IU/mL", (0, 1e11), "HBV viral load", "42595-9"),
    replace(flag("hepatitis_b", "Hepatitis B", Timing.LASTING, "HBV, HBsAg, HBs antigen, hep B",
                 "5196-1, 5195-3, 63557-3, 58452-4, 65633-0, 75410-1"), other_units=_INDEX | {"IU/mL": 20}),
    replace(flag("hepatitis_c", "Hepatitis C", Timing.LASTING, "HCV, anti-HCV, HCV Ab, HCV antibody, hep C",
                 "13955-0, 16128-1, 5198-7, 48159-8"), other_units=_INDEX),
)
# fmt: on
