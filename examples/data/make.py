"""Writes the example files beside it. Their rows and labels are made up, by the rules below."""

import csv
import itertools
import math
import random
from datetime import datetime, timedelta
from pathlib import Path

SOURCE = random.Random(0)
PETS, WILD = ["dog", "cat", "pony", "rabbit", "parrot"], ["fox", "wolf", "hawk", "badger", "otter"]
FOOD = {
    "breakfast": ["oats", "milk", "jam", "eggs", "coffee", "toast"],
    "dinner": ["rice", "beans", "fish", "onions", "pasta", "wine"],
}


def write(name: str, rows: list[list[str]]) -> None:
    with Path(__file__).with_name(name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


def chases() -> list[list[str]]:
    """Who chases? Both kinds of animal are in every sentence, so only their order tells."""
    rows = []
    for pet, wild, verb, when in itertools.product(
        PETS, WILD, ["chased", "followed", "hunted"], ["", " today", " at night"]
    ):
        rows += [[f"The {pet} {verb} the {wild}{when}.", "pet"], [f"The {wild} {verb} the {pet}{when}.", "wild"]]
    return SOURCE.sample(rows, len(rows))


def baskets() -> list[list[str]]:
    """Which meal do most items belong to? Their order is random."""
    rows = []
    for _ in range(400):
        items = SOURCE.sample(FOOD["breakfast"] + FOOD["dinner"], SOURCE.choice([3, 5, 7]))
        rows.append([" ".join(items), max(FOOD, key=lambda meal: len(set(FOOD[meal]) & set(items)))])
    return rows


def tickets() -> list[list[str]]:
    """A log with a line for each event. A ticket is solved if a reply comes, and no question follows it."""
    rows = []
    for number in range(300):
        steps = SOURCE.sample(["asked", "replied", "escalated"], SOURCE.randint(2, 3))
        is_solved = "replied" in steps and "asked" not in steps[steps.index("replied") :]
        time = datetime(2024, 1, 1) + timedelta(minutes=SOURCE.randrange(500_000))
        for event in ["opened", "assigned", *steps, "closed"]:
            time += timedelta(minutes=SOURCE.randint(1, 900))
            rows.append([f"{time:%Y-%m-%d %H:%M}", f"T{number:03}", event, "solved" if is_solved else "unsolved"])
    return sorted(rows)


def sensors() -> list[list[str]]:
    """A machine that works loads slowly and lets go at once, and a faulty one the reverse. Their values are alike."""
    rows = []
    for number in range(24):
        state, period, phase = ("works", "faulty")[number % 2], SOURCE.uniform(5, 9), SOURCE.random()
        for step in range(50):
            load = (phase + step / period * (1 if state == "works" else -1)) % 1
            rows.append([f"M{number:02}", f"{load + SOURCE.gauss(0, 0.1):.2f}", state])
    return rows


def demand() -> list[list[str]]:
    """A level that drifts upwards, with a weekly round."""
    rows, level = [], 100.0
    for day in range(700):
        level += SOURCE.gauss(0.3, 1)
        units = level + 8 * math.sin(2 * math.pi * day / 7) + SOURCE.gauss(0, 1)
        rows.append([f"{datetime(2023, 1, 1) + timedelta(days=day):%Y-%m-%d}", f"{units:.0f}"])
    return rows


def purchases() -> list[list[str]]:
    """Each reader keeps to a few of 300 series of books, and often goes on to a series' next volume."""
    rows = []
    for reader in range(600):
        shelf, books = SOURCE.randrange(10), []
        while len(books) < 6:
            goes_on = books and books[-1][1] < 4 and SOURCE.random() < 0.3
            book = (
                (books[-1][0], books[-1][1] + 1)
                if goes_on
                else (30 * shelf + SOURCE.randrange(30), SOURCE.randint(1, 4))
            )
            books += [book] * (book not in books)
        rows += [[f"R{reader}", f"S{series}-{volume}"] for series, volume in books]
    return rows


if __name__ == "__main__":
    write("chases.csv", [["sentence", "chaser"], *chases()])
    write("baskets.csv", [["items", "meal"], *baskets()])
    write("new_chases.csv", [["sentence"], ["The fox chased the cat."], ["The dog followed the wolf yesterday."]])
    write("tickets.csv", [["time", "ticket", "event", "outcome"], *tickets()])
    write("sensors.csv", [["machine", "load", "state"], *sensors()])
    write("demand.csv", [["date", "units"], *demand()])
    write("purchases.csv", [["reader", "book"], *purchases()])
