"""The verdict, time and memory of `permlab ask` on the manual's public files, beside another checkout's if given."""

import argparse
import csv
import json
import statistics
import tempfile
from pathlib import Path

from measuring import PERMLAB, measure


def commands_for(data: Path, beauty: Path) -> dict[str, list[str]]:
    def with_test_file(stem: str) -> list[str]:
        return [f"{data}/{stem}_TRAIN.ts", f"task.test_path={data}/{stem}_TEST.ts"]

    return {
        "blimp": [f"{data}/blimp/adjunct_island.jsonl", "task.pair=[sentence_good,sentence_bad]"],
        "splice": [f"{data}/splice/splice.data", "task.label=0", "task.input=2"],
        "promoters": [f"{data}/promoters/Ecoli_prom.fa", f"{data}/promoters/Ecoli_non_prom.fa"],
        "gunpoint": with_test_file("gunpoint/GunPoint"),
        "vowels": with_test_file("japanese_vowels/JapaneseVowels"),
        "poker": [f"{data}/poker/poker-hand-training-true.data", "task.label=-1", "task.per_step=2"],
        "helpdesk": [
            f"{data}/helpdesk/helpdesk.csv",
            "task.sequence=CaseID",
            "task.time=CompleteTimestamp",
            "task.input=ActivityID",
            "task.next=true",
        ],
        "beijing": [f"{data}/beijing_air/pollution.csv", "task.label=pm2.5", "task.window=24"],
        "beauty": [str(beauty), "task.sequence=user", "task.input=item", "task.next=true"],
    }


def write_events(users: Path, events: Path) -> None:
    """From a line for each user to a line for each event."""
    with events.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["user", "item"])
        for user, *items in map(str.split, users.read_text().splitlines()):
            writer.writerows([user, f"i{item}"] for item in items)


def ask(command: list[str], words: list[str]) -> tuple[float, str]:
    """Return the seconds that it took, and a line on the result."""
    with tempfile.TemporaryDirectory() as folder:
        asking = measure([*command, "ask", *words, f"output_dir={folder}"])
        (found,) = json.loads(Path(folder, "summary.json").read_text())["comparisons"]
    scores = f"{found['blind']['score']:.4f} / {found['aware']['score']:.4f}"
    return asking.seconds, f"{asking.seconds:5.1f} s {max(asking.megabytes):5.0f} MB  {found['verdict']} {scores}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--beside", type=Path, help="another checkout of permlab")
    parser.add_argument("--only", nargs="*")
    options = parser.parse_args()
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        beauty = Path(folder, "beauty.csv")
        write_events(options.data / "amazon_beauty/Beauty.txt", beauty)
        commands = commands_for(options.data.resolve(), beauty)
        for name in options.only or commands:
            seconds, line = ask(PERMLAB, commands[name])
            if options.beside:
                other = ["env", f"PYTHONPATH={options.beside.resolve() / 'src'}", *PERMLAB]
                other_seconds, other_line = ask(other, commands[name])
                ratios.append(other_seconds / seconds)
                line = f"{line:<52} | {other_line:<52} | {ratios[-1]:.2f} times as fast"
            print(f"{name:<10} {line}", flush=True)
    if ratios:
        print(f"Geometric mean: {statistics.geometric_mean(ratios):.2f} times as fast")


if __name__ == "__main__":
    main()
