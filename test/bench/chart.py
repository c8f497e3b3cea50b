"""Draws the time to a child's first command, for Ramet and its peers, as SVG."""

import statistics

from report import number

BARS = [
    ("small.fresh.fork_ms", "Ramet: live fork, fresh heap"),
    ("small.overwritten.fork_ms", "Ramet: live fork, overwritten heap"),
    ("firecracker.b.fork_ms", "Firecracker: frozen template (B)"),
    ("qemu.b.fork_ms", "QEMU: frozen template (B)"),
    ("firecracker.a.fork_ms", "Firecracker: live snapshot (A)"),
    ("qemu.a.fork_ms", "QEMU: live snapshot (A)"),
]
LEFT, LONGEST, ROW = 240, 400, 28


def render(samples, measure, unit):
    bars = [(label, statistics.median(samples[name])) for name, label in BARS if samples.get(name)]
    height = ROW * (len(bars) + 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="730" height="{height}"'
        ' font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="10" y="22" font-weight="bold">'
        f"Time to a child's first command, 256 MiB dirty: {measure}</text>",
    ]
    for row, (label, millis) in enumerate(bars):
        y = ROW * (row + 1.5)
        width = LONGEST * millis / max(value for _, value in bars)
        colour = "#1a7f37" if label.startswith("Ramet") else "#8c959f"
        parts += [
            f'<text x="{LEFT - 8}" y="{y + 14}" text-anchor="end">{label}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{width:.1f}" height="18" fill="{colour}"/>',
            f'<text x="{LEFT + width + 6:.1f}" y="{y + 14}">{number(millis)} {unit}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
