"""Picks the best rows of each workload, and forms the ratios between them."""
import statistics
from collections.abc import Callable, Container
from typing import Any, Optional

from harness.contestants import FRAMEWORKS, Row

MIB = 2**20
SIDES = ["loopgrad"], list(FRAMEWORKS), ["hand"]
CHECKS = ("cg", "nbody")  # Unlike the others in kind, to show whether gains carry over. Means come with and without.
RATIOS = {"speedup": "speed-up over the best framework", "over_hand": "time over hand's",
          "first_result_speedup": "first-result speed-up", "peer_over_hand": "best framework's time over hand's"}

Results = dict[str, dict[str, Any]]  # By workload: its "figure", which is "time" or "memory", and its "rows".


def least(rows: list[Row], contestants: Container[str], figure: Callable[[Row], float]) -> Optional[Row]:
    valid = [row for row in rows if row["contestant"] in contestants and row["status"] == "ok"]
    return min(valid, key=figure) if valid else None


def fastest(rows: list[Row], contestants: Container[str]) -> Optional[Row]:
    return least(rows, contestants, lambda row: row["median_seconds"])


def mib_above_idle(row: Row) -> float:
    return (row["peak_rss_bytes"] - row.get("idle_rss_bytes", 0)) / MIB


def podium(rows: list[Row]) -> list[Optional[Row]]:
    """The fastest rows of loopgrad, of the frameworks and of hand."""
    return [fastest(rows, side) for side in SIDES]


def leanest(rows: list[Row], checkpointed: bool) -> list[Optional[Row]]:
    """As podium, by memory, among the variants with or without checkpoints."""
    alike = [row for row in rows if ("checkpointed" in row["variant"]) == checkpointed]
    return [least(alike, side, mib_above_idle) for side in SIDES]


def ratios_of(rows: list[Row]) -> dict[str, float]:
    """Those of RATIOS for which both sides have a valid result."""
    ours, peer, hand = podium(rows)
    pairs = {"speedup": (peer, ours, "median_seconds"), "over_hand": (ours, hand, "median_seconds"),
             "first_result_speedup": (peer, ours, "first_seconds"), "peer_over_hand": (peer, hand, "median_seconds")}
    return {key: above[figure] / below[figure] for key, (above, below, figure) in pairs.items() if above and below}


def summarise(results: Results) -> dict[str, Any]:
    """The ratios by workload, and their geometric means by group of workloads.

    A mean is given only if it covers its whole group, and none is if loopgrad failed anywhere.
    """
    ratios = {name: ratios_of(result["rows"]) for name, result in results.items() if result["figure"] == "time"}
    failed = [name for name, result in results.items()
              if any(row["contestant"] == "loopgrad" and row["status"] != "ok" for row in result["rows"])]
    groups = {f"all {len(ratios)}": list(ratios)}
    core = [name for name in ratios if name not in CHECKS]
    if 0 < len(core) < len(ratios):
        groups[f"the {len(core)} without {' and '.join(name for name in CHECKS if name in ratios)}"] = core
    means = {label: {key: statistics.geometric_mean(ratios[name][key] for name in names)
                     for key in RATIOS if all(key in ratios[name] for name in names)}
             for label, names in groups.items() if names and not failed}
    return {"ratios": ratios, "geometric_means": means, "loopgrad_failed": failed}
