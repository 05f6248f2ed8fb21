"""A generated table of resections, in a researcher's own headings and words."""

import datetime as dt

import numpy as np
import openpyxl


def researchers_columns(count, median_months=40, seed=0):
    """Larger tumours and a higher AFP bring recurrence and death sooner."""
    random = np.random.default_rng(seed)
    size, afp = random.normal(size=(2, count))
    back, dead = (
        random.exponential(scale * median_months, count) / np.exp(0.5 * size + 0.3 * afp)
        for scale in (2, 1.5)
    )
    lost = random.uniform(20, 90, count)
    operated = [dt.date(2012, 1, 13) + dt.timedelta(int(days)) for days in random.integers(2000, size=count)]

    def after(months):
        return [
            day + dt.timedelta(round(30.4375 * own) + 1) for day, own in zip(operated, months, strict=True)
        ]

    recurred = back < np.minimum(dead, lost)
    return {
        "MRN": [f"H{row:05}" for row in range(count)],
        "Age": random.integers(40, 80, count),
        "Max. tumor diameter": (45 * np.exp(0.45 * size)).round(),
        "No. of tumors": random.choice([1, 1, 1, 2], count),
        "AFP": (40 * np.exp(2 * afp.clip(-1.5, 3))).round(1),
        "Albumin": random.integers(36, 48, count) / 10,
        "Date of surgery": operated,
        "Type of resection": random.choice(["Right hepatectomy", "Segmentectomy", "Wedge resection"], count),
        "Recurrence date": [day if yes else None for day, yes in zip(after(back), recurred, strict=True)],
        "Status": np.where(dead < lost, "Dead", np.where(lost < 35, "Lost to FU", "Alive")),
        "Last FU": after(np.minimum(dead, lost)),
    }


def save_workbook(path, columns):
    book = openpyxl.Workbook()
    book.active.append(list(columns))
    for row in zip(*(np.asarray(each, dtype=object).tolist() for each in columns.values()), strict=True):
        book.active.append(row)
    book.save(path)
    return path
