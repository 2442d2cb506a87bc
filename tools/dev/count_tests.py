"""Prints `N passed, N failed` for a run of `bazel test`, and fails if anything did.

usage: count_tests.py BUILD_EVENTS_JSON TEST_EXIT_STATUS LINT_EXIT_STATUS [EXIT_STATUS_OF_ANOTHER_TEST...]
"""

import json
import sys
from collections import Counter
from typing import Any
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree


def outcome(case: ElementTree.Element) -> str:
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    if case.find("skipped") is not None or case.get("status") == "notrun":
        return "skipped"
    return "passed"


def count_cases(result: dict[str, Any]) -> Counter[str]:
    """Counts one test program's cases. A crash is a failure even if no case reports one."""
    counts: Counter[str] = Counter()
    for output in result.get("testActionOutput", []):
        if output["name"] == "test.xml":
            try:
                counts.update(map(outcome, ElementTree.parse(unquote(urlparse(output["uri"]).path)).iter("testcase")))
            except (OSError, ElementTree.ParseError):
                counts["failed"] += 1
    if result.get("status") != "PASSED":
        counts["failed"] = max(counts["failed"], 1)
    return counts


def count_events(path: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    unbuilt = set()
    with open(path, encoding="utf-8") as lines:
        for event in map(json.loads, lines):
            target = event["id"].get("targetCompleted")
            if "testResult" in event:
                counts += count_cases(event["testResult"])
            elif target and not event.get("completed", {}).get("success"):
                unbuilt.add(target["label"])
    counts["failed"] += len(unbuilt)
    return counts


def main(events: str, test_status: int, lint_status: int, others: list[int]) -> int:
    counts = count_events(events)
    failed = max(counts["failed"], int(test_status != 0)) + int(lint_status != 0) + len(others) - others.count(0)
    print(f"{counts['passed'] + others.count(0)} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), [int(status) for status in sys.argv[4:]]))
