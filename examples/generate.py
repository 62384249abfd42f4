"""Generates the example tables. Each is synthetic, drawn from a known logistic or normal model."""

import csv
from pathlib import Path

import numpy as np

CONTRACTS = {"monthly": 0.0, "one year": -1.0, "two years": -2.0}
# The mean weight in grams and width in centimeters.
FRUITS = {"apple": (170, 7.5), "lemon": (120, 6.0), "orange": (200, 7.0)}


def sample_labels(random, logit):
    """Draw one Bernoulli label for each entry of `logit`."""
    return random.random(len(logit)) < 1 / (1 + np.exp(-logit))


def generate_churn(random, row_count=1000):
    """Generate customers with three numbers and a category."""
    months, fee = random.integers(1, 73, row_count), random.uniform(20, 120, row_count).round(2)
    contract = random.choice(list(CONTRACTS), row_count, p=[0.55, 0.25, 0.2])
    calls = random.poisson(1.5, row_count)
    logit = -1 - 0.05 * months + 0.02 * fee + 0.4 * calls + [CONTRACTS[name] for name in contract]
    churned = np.where(sample_labels(random, logit), "yes", "no")
    return {
        "months": months,
        "monthly_fee": fee,
        "contract": contract,
        "support_calls": calls,
        "churned": churned,
    }


def generate_churn_week2(random):
    """Generate new customers, with the columns in reverse order."""
    return dict(reversed(generate_churn(random.spawn(1)[0], row_count=400).items()))


def generate_churn_week3(random):
    """Generate new customers, with `months` mistakenly in days."""
    table = generate_churn(random.spawn(2)[1], row_count=400)
    return table | {"months": table["months"] * 30}


def generate_exams(random, row_count=100):
    """Generate two classes with a linear decision boundary."""
    maths, physics = random.uniform(30, 100, (2, row_count)).round(1)
    admitted = sample_labels(random, 0.12 * (maths + physics - 130))
    return {"maths": maths, "physics": physics, "admitted": admitted.astype(int)}


def generate_parts(random, row_count=120):
    """Generate two classes with a circular decision boundary."""
    x1, x2 = random.uniform(-1, 1, (2, row_count)).round(3)
    return {
        "x1": x1,
        "x2": x2,
        "passed": sample_labels(random, 7 * (0.6 - x1**2 - x2**2)).astype(int),
    }


def generate_fruit(random, row_count=150):
    """Generate three overlapping classes."""
    kind = random.choice(list(FRUITS), row_count)
    grams, width = random.normal([FRUITS[name] for name in kind], (20, 0.4)).round(1).T
    return {"grams": grams, "width": width, "kind": kind}


GENERATORS = {
    "churn.csv": generate_churn,
    "churn_week2.csv": generate_churn_week2,
    "churn_week3.csv": generate_churn_week3,
    "exams.csv": generate_exams,
    "parts.csv": generate_parts,
    "fruit.csv": generate_fruit,
}

if __name__ == "__main__":
    for filename, generate_table in GENERATORS.items():
        table = generate_table(np.random.default_rng(0))
        with Path(__file__).with_name(filename).open("w", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows(
                [table, *zip(*table.values(), strict=True)]
            )
