"""Prints a Markdown table of ratios and peak memory."""

import argparse
import pkgutil
from fnmatch import fnmatch
from importlib import import_module

from scripts.benchmarks.harness import CASES, HERE, measure


def main() -> None:
    for module in pkgutil.iter_modules([str(HERE / "cases")]):
        import_module(f"scripts.benchmarks.cases.{module.name}")
    parser = argparse.ArgumentParser("scripts/bench", epilog=f"Cases: {', '.join(CASES)}")
    parser.add_argument("patterns", nargs="*", default=["*"], help="cases to run, as globs")
    parser.add_argument("--rows", type=int, default=500_000, help="size of the standard input")
    parser.add_argument("--repeat", type=int, default=3, help="runs per side; the best counts")
    parser.add_argument("--no-peer", action="store_true", help="time only dataloader")
    args = parser.parse_args()

    print("| Case | Work | Peer | Peer, s | Ours, s | CPU, s | Peak MB | Ratio | Must | Goal |")
    print("|---|---|---|--:|--:|--:|--:|--:|--:|--:|")
    for case in CASES.values():
        if not any(fnmatch(case.name, pattern) for pattern in args.patterns):
            continue
        sides = ["ours"] if args.no_peer else ["ours", "peer"]
        peer_name, best = measure(case, args.rows, args.repeat, sides)
        ours, peer = best["ours"], best.get("peer")
        over = "over " if peer and not peer.finished else ""
        cells = [
            *(f"`{case.name}`", case.title, peer_name),
            f"{over}{peer.seconds:.2f}" if peer else "",
            *(f"{ours.seconds:.2f}", f"{ours.cpu_seconds:.2f}", f"{ours.megabytes:.0f}"),
            f"{over}{peer.seconds / ours.seconds:.2f}x" if peer else "",
            *(f"{case.must:.2g}x", f"{case.goal:.2g}x"),
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


main()
