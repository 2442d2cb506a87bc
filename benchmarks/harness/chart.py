"""Draws time relative to hand's as an SVG bar chart."""
import math

# Middle tones, which can be read on white and on black alike.
INK, OURS, THEIRS = "#768390", "#2f81f7", "#c9762b"
WIDTH, LEFT, RIGHT, TOP, BAR, PITCH = 720, 90, 130, 44, 13, 36


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{y}" text-anchor="{anchor}">{words}</text>'


def bar(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{width:.1f}" height="{BAR}" fill="{colour}"/>'


def picture(parts: list[str], height: int) -> str:
    size = f'width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="{INK}">'
    return "\n".join([head, *parts, "</svg>\n"])


def draw(workloads: dict[str, tuple[float, float, str]]) -> str:
    """Takes, by workload, loopgrad's time over hand's, the best framework's, and that framework's name."""
    longest = max(1, *(max(ours, theirs) for ours, theirs, _ in workloads.values()))
    scale = (WIDTH - LEFT - RIGHT) / longest
    bottom = TOP + PITCH * len(workloads)
    parts = [bar(LEFT, 8, BAR, OURS), text(LEFT + 20, 19, "loopgrad"),
             bar(LEFT + 110, 8, BAR, THEIRS), text(LEFT + 130, 19, "best framework"),
             f'<path d="M{LEFT} {TOP - 8}V{bottom}H{WIDTH - RIGHT}" fill="none" stroke="{INK}"/>',
             f'<path d="M{LEFT + scale:.1f} {TOP - 8}V{bottom}" stroke="{INK}" stroke-dasharray="3"/>',
             text(LEFT, bottom + 38, "Time for value and gradient, over hand's (dashed). Shorter is better.")]
    for tick in range(0, math.floor(longest) + 1, math.ceil(longest / 12)):
        parts.append(text(LEFT + scale * tick, bottom + 17, str(tick), "middle"))
    for i, (name, (ours, theirs, framework)) in enumerate(workloads.items()):
        y = TOP + PITCH * i
        parts.append(text(LEFT - 8, y + BAR + 5, name, "end"))
        for top, ratio, colour, note in (y, ours, OURS, ""), (y + BAR + 1, theirs, THEIRS, f" {framework}"):
            parts.append(bar(LEFT, top, scale * ratio, colour))
            parts.append(text(LEFT + scale * max(ratio, 1) + 5, top + BAR - 2, f"{ratio:.2f}{note}"))
    return picture(parts, bottom + 48)
