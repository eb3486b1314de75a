"""A terminal's cells as an SVG. Lines and blocks are drawn as shapes, so that they join in any font."""

from xml.sax.saxutils import escape

WIDTH, HEIGHT, MARGIN = 9, 19, 14
FONTS = "ui-monospace, 'SF Mono', Menlo, Consolas, 'DejaVu Sans Mono', monospace"
PALETTE = (
    "2b303b e06c75 8fc77a e5c07b 6cb0f0 c678dd 56b6c2 c8ccd4 "
    "5c6370 ef8a92 a6d992 f0d399 8cc3f7 d79be8 7bccd6 ffffff"
)
# The arms of each line-drawing character: left, right, up, down.
ARMS = {"─": "lr", "│": "ud", "┌": "rd", "┐": "ld", "└": "ru", "┘": "lu", "╹": "U"}
ARMS |= {heavy: ARMS[light].upper() for heavy, light in zip("━┃┏┓┗┛", "─│┌┐└┘", strict=True)}
CORNERS = {"╭": (1, 1), "╮": (-1, 1), "╰": (1, -1), "╯": (-1, -1)}
BLOCKS = {"█": (0, 0, 1, 1), "▀": (0, 0, 1, 0.5), "▄": (0, 0.5, 1, 0.5), "▌": (0, 0, 0.5, 1)}


def _hex(colour, default):
    colour = default if colour is None else colour
    if isinstance(colour, tuple):
        return f"#{bytes(colour).hex()}"
    if colour < 16:
        return f"#{PALETTE.split()[colour]}"
    if colour >= 232:
        return _hex((8 + 10 * (colour - 232),) * 3, None)
    return _hex(tuple(step and 55 + 40 * step for step in ((colour - 16) // n % 6 for n in (36, 6, 1))), None)


def _box(x, y, width, height, fill):
    return f'<rect x="{x:g}" y="{y:g}" width="{width:g}" height="{height:g}" fill="{fill}"/>'


def _shape(character, x, y, ink):
    if character in BLOCKS:
        left, top, width, height = BLOCKS[character]
        return _box(x + left * WIDTH, y + top * HEIGHT, width * WIDTH, height * HEIGHT, ink)
    middle, weight = f"{x + WIDTH / 2} {y + HEIGHT / 2}", 1
    if character in CORNERS:
        across, down = CORNERS[character]
        half = across * WIDTH / 2
        path = f"M{middle}m{half} 0q{-half} 0 {-half} {down * 5}v{down * 4.5}"
    else:
        arms = {"l": f"h-{WIDTH / 2}", "r": f"h{WIDTH / 2}", "u": f"v-{HEIGHT / 2}", "d": f"v{HEIGHT / 2}"}
        path = "".join(f"M{middle}{arms[arm]}" for arm in ARMS[character].lower())
        weight += ARMS[character].isupper()
    return f'<path d="{path}" stroke="{ink}" stroke-width="{weight}" fill="none"/>'


def svg(rows, traits):
    paper, parts = _hex(traits.background, None), []
    for line, row in enumerate(rows):
        for column, width, text, style in row:
            ink, fill = _hex(style.foreground, traits.foreground), _hex(style.background, traits.background)
            ink, fill = (fill, ink) if style.inverse else (ink, fill)
            x, y = MARGIN + column * WIDTH, MARGIN + line * HEIGHT
            if fill != paper:
                parts.append(_box(x, y, width * WIDTH, HEIGHT, fill))
            look = ' font-weight="bold"' * style.bold + ' font-style="italic"' * style.italic
            look += ' opacity=".6"' * style.faint + ' text-decoration="underline"' * bool(style.underline)
            spans = []
            for at, character in enumerate(text if len(text) == width else [text]):
                if character in ARMS | CORNERS | BLOCKS:
                    parts.append(_shape(character, x + at * WIDTH, y, ink + "99" * style.faint))
                elif character != " ":
                    spans.append(f'<tspan x="{x + at * WIDTH}">{escape(character)}</tspan>')
            if spans:
                parts.append(f'<text y="{y + 14}" fill="{ink}"{look}>{"".join(spans)}</text>')
    width, height = sum(run.width for run in rows[0]) * WIDTH + 2 * MARGIN, len(rows) * HEIGHT + 2 * MARGIN
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="{FONTS}" '
        f'font-size="15"><rect width="{width}" height="{height}" rx="8" fill="{paper}"/>'
        f"{''.join(parts)}</svg>\n"
    )
