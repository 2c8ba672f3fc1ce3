"""Draws the step times of compare.py as an SVG bar chart, each workload on a scale of its own."""

BARS = {
    "paramd shm": "#0b7285",
    "paramd TCP": "#3bc9db",
    "PyTorch shm": "#495057",
    "PyTorch TCP": "#868e96",
    "TensorFlow": "#adb5bd",
}
WIDTH, LEFT, LONGEST, BAR, GAP, TOP = 680, 190, 330, 18, 14, 44


def text(x, y, words, more=""):
    return f'<text x="{x:.0f}" y="{y}"{more}>{words}</text>'


def draw(times, speed_ups):
    """`times` has milliseconds by workload and system."""
    parts = [text(10, 24, "Median step on one host, in ms. Shorter is better.")]
    y = TOP
    for workload, by_system in times.items():
        slowest = max(by_system[system] for system in BARS)
        parts.append(text(10, y + 13, workload, ' font-weight="bold"'))
        for system, colour in BARS.items():
            length = LONGEST * by_system[system] / slowest
            label = f"{by_system[system]:.3g}"
            if (workload, system) in speed_ups:
                label += f" ({speed_ups[workload, system]:.1f}x as fast)"
            size = f'width="{length:.0f}" height="{BAR - 2}"'
            parts += [
                text(LEFT - 8, y + 13, system, ' text-anchor="end"'),
                f'<rect x="{LEFT}" y="{y}" {size} fill="{colour}"/>',
                text(LEFT + length + 6, y + 13, label),
            ]
            y += BAR
        y += GAP
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y}" '
        'font-family="sans-serif" font-size="13">\n<rect width="100%" height="100%" fill="white"/>'
    )
    return "\n".join([head, *parts, "</svg>\n"])
