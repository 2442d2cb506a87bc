#!/usr/bin/env python3
"""Turns the CSV of //benchmarks:size_steps, on the standard input, into an SVG chart on the standard output."""
import csv
import math
import sys

from harness.chart import INK, OURS, THEIRS, WIDTH, picture, text

COLOURS = [OURS, THEIRS, "#3a9a52", "#a371f7", "#d9534f", INK]
LEFT, RIGHT, TOP, BOTTOM = 70, WIDTH - 30, 12, 340
SMALLEST, LARGEST = 4, 4096
TIMES = {1e-6: "1 µs", 1e-5: "10 µs", 1e-4: "100 µs", 1e-3: "1 ms", 1e-2: "10 ms", 1e-1: "100 ms"}


def x_of(size: float) -> float:
    return LEFT + (RIGHT - LEFT) * math.log(size / SMALLEST, LARGEST / SMALLEST)


def y_of(seconds: float) -> int:
    return round(BOTTOM - (BOTTOM - TOP) * math.log(seconds / min(TIMES), max(TIMES) / min(TIMES)))


def draw(lines: dict[str, list[tuple[int, float]]]) -> str:
    parts = [f'<path d="M{LEFT} {TOP}V{BOTTOM}H{RIGHT}" fill="none" stroke="{INK}"/>',
             text(LEFT, BOTTOM + 38, "Time for value and gradient of 100 trips, against the size.")]
    parts += [text(x_of(4**power), BOTTOM + 17, str(4**power), "middle") for power in range(1, 7)]
    parts += [text(LEFT - 8, y_of(seconds) + 4, label, "end") for seconds, label in TIMES.items()]
    for row, (colour, (name, times)) in enumerate(zip(COLOURS, lines.items()), start=1):
        points = " ".join(f"{x_of(size):.1f},{y_of(seconds)}" for size, seconds in times)
        label = text(LEFT + 16, TOP + 18 * row, name)
        parts.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts.append(f'<g fill="{colour}">{label}</g>')
    return picture(parts, BOTTOM + 48)


def main() -> None:
    lines: dict[str, list[tuple[int, float]]] = {}
    for name, size, seconds in csv.reader(sys.stdin):
        lines.setdefault(name, []).append((int(size), float(seconds)))
    sys.stdout.write(draw(lines))


if __name__ == "__main__":
    main()
