"""Themes, figure layout and label formatting that all plots share."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D

from service.names import Scalar, format_scalar

MARKERS = "o^sDvPX*<>"
LINE_STYLES = ("-", (0, (5, 2)), (0, (1, 1.2)), (0, (6, 1.5, 1, 1.5)))
MAX_SERIES = len(MARKERS)
# In fractions of the figure's size.
MARGIN, TITLE_HEIGHT, NOTE_HEIGHT = 0.02, 0.075, 0.038
# In characters.
MAX_NOTE_LINE_WIDTH, MAX_LEGEND_WIDTH = 80, 76
LEGEND_HANDLE_WIDTH, MAX_UNROTATED_TICK_WIDTH = 8, 44


@dataclass(frozen=True)
class Theme:
    """A color scheme. Each series also has its own marker, so color is never the only cue."""

    background: str
    foreground: str
    muted: str
    border: str
    palette: tuple[str, ...]

    def get_marker_style(self, series_index: int) -> dict[str, Any]:
        """Return the color and marker of a series, as Line2D keyword arguments."""
        return {"color": self.palette[series_index], "marker": MARKERS[series_index]}

    def get_line_style(self, series_index: int) -> dict[str, Any]:
        """Return the color, marker and line style of a series, as Line2D keyword arguments."""
        return self.get_marker_style(series_index) | {
            "linestyle": LINE_STYLES[series_index % len(LINE_STYLES)]
        }

    @property
    def reference_line_style(self) -> dict[str, Any]:
        """The style of a baseline, such as the diagonal of a ROC plot."""
        return {"color": self.muted, "linestyle": LINE_STYLES[1], "linewidth": 1, "zorder": 1}

    @property
    def highlight_style(self) -> dict[str, Any]:
        """The style of a ring that highlights a single point."""
        return {
            "color": self.foreground,
            "marker": "o",
            "ms": 11,
            "mfc": "none",
            "mew": 1.6,
            "ls": "",
        }

    @property
    def sequential_colormap(self) -> Colormap:
        return LinearSegmentedColormap.from_list("amounts", [self.background, self.palette[0]])

    @property
    def diverging_colormap(self) -> Colormap:
        return LinearSegmentedColormap.from_list(
            "signs", [self.palette[0], self.background, self.palette[1]]
        )

    @property
    def rc_params(self) -> dict[Any, Any]:
        return {
            # Dollar signs in column and class names must not be parsed as mathtext.
            "text.parse_math": False,
            # Emit text as text, so that the viewer's fonts cover scripts that DejaVu Sans lacks.
            "svg.fonttype": "none",
            "svg.hashsalt": "logitd",
            "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
            "font.size": 9.5,
            "text.color": self.foreground,
            "figure.figsize": (5.6, 4.4),
            "figure.facecolor": self.background,
            "savefig.dpi": 180,
            "axes.facecolor": self.background,
            "axes.edgecolor": self.border,
            "axes.labelcolor": self.foreground,
            "axes.titlesize": 9.5,
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.axisbelow": True,
            "axes.grid": True,
            "axes.formatter.limits": (-4, 7),
            "grid.color": self.border,
            "grid.alpha": 0.5,
            "lines.linewidth": 1.8,
            "lines.markersize": 4.5,
            "legend.frameon": False,
            "legend.fontsize": 9,
            "legend.columnspacing": 1.3,
            "legend.handletextpad": 0.5,
        } | {
            f"{axis}tick.{name}": value
            for axis in "xy"
            for name, value in (
                ("color", self.border),
                ("labelcolor", self.muted),
                ("labelsize", 9),
            )
        }


# Okabe and Ito's colorblind-safe palette, plus three of Paul Tol's colors. The dark theme uses
# lighter variants.
_LIGHT_PALETTE = "#0072b2 #d55e00 #009e73 #cc79a7 #e69f00 #56b4e9 #332288 #999933 #882255 #444444"
_DARK_PALETTE = "#56b4e9 #f08a3c #2fc79b #e08fbe #f0e442 #4f83e3 #b3a6f5 #aaaa44 #ee6677 #dddddd"

THEMES = {
    "light": Theme(
        background="#ffffff",
        foreground="#1f2328",
        muted="#59636e",
        border="#d1d9e0",
        palette=tuple(_LIGHT_PALETTE.split()),
    ),
    "dark": Theme(
        background="#161b22",
        foreground="#e6edf3",
        muted="#9aa4af",
        border="#3d444d",
        palette=tuple(_DARK_PALETTE.split()),
    ),
}


class FigureBuilder:
    """A figure with a title, subtitle notes and one legend below the axes."""

    def __init__(self, theme: Theme) -> None:
        self.theme = theme
        self._layout_engine = ConstrainedLayoutEngine(w_pad=0.1, h_pad=0.05)
        self.figure = Figure(layout=self._layout_engine)
        self._legend_entries: list[tuple[Artist, str]] = []

    def add_axes(self, x_label: str, y_label: str, **axes_options: Any) -> Axes:
        """Add labeled axes that fill the figure."""
        axes: Axes = self.figure.add_subplot(xlabel=x_label, ylabel=y_label, **axes_options)
        return axes

    def add_legend_entry(self, label: str, **style: Any) -> None:
        """Add a legend entry whose handle is a Line2D with `style`."""
        self._legend_entries.append((Line2D([], [], **style), label))

    def label_heatmap(
        self, axes: Axes, column_labels: Mapping[int, str], row_labels: Mapping[int, str]
    ) -> None:
        """Set a heatmap's tick labels, by cell index. Rotate column labels that would overlap."""
        would_overlap = (
            len(column_labels) * max(map(len, column_labels.values())) > MAX_UNROTATED_TICK_WIDTH
        )
        rotation_options = (
            {"rotation": 50, "ha": "right", "rotation_mode": "anchor"} if would_overlap else {}
        )
        axes.set_xticks(
            list(column_labels), column_labels.values(), minor=False, **rotation_options
        )
        axes.set_yticks(list(row_labels), row_labels.values())
        axes.tick_params(
            length=0, labelcolor=self.theme.foreground, labelsize=9 if len(row_labels) < 16 else 7
        )
        axes.grid(False)
        axes.spines[:].set_visible(True)

    def finalize_figure(self, title: str, notes: Iterable[str]) -> None:
        """Add the title, the non-empty `notes` and the legend, and fit the axes between them."""
        figure = self.figure
        lines = _wrap_notes(filter(None, notes))
        figure.text(MARGIN, 1 - MARGIN, title, size=12, weight="bold", va="top")
        for line_index, line in enumerate(lines):
            top = 1 - TITLE_HEIGHT - line_index * NOTE_HEIGHT
            figure.text(MARGIN, top, line, size=8.5, color=self.theme.muted, va="top")
        height = 1 - TITLE_HEIGHT - len(lines) * NOTE_HEIGHT - MARGIN / 2
        self._layout_engine.set(rect=(0, 0, 1, height))
        if self._legend_entries:
            handles, labels = zip(*self._legend_entries, strict=True)
            figure.legend(
                handles, labels, loc="outside lower center", ncols=_count_legend_columns(labels)
            )


def _wrap_notes(notes: Iterable[str]) -> list[str]:
    """Join `notes` into lines of at most MAX_NOTE_LINE_WIDTH, without splitting a note."""
    lines: list[str] = []
    for note in notes:
        if (
            lines
            and sum(map(_get_character_width, joined := f"{lines[-1]} · {note}"))
            <= MAX_NOTE_LINE_WIDTH
        ):
            lines[-1] = joined
        else:
            lines.append(note)
    return lines


def _count_legend_columns(labels: Sequence[str]) -> int:
    """Return a column count that fits MAX_LEGEND_WIDTH and fills the legend's rows evenly."""
    widths = [sum(map(_get_character_width, label)) + LEGEND_HANDLE_WIDTH for label in labels]
    if sum(widths) <= MAX_LEGEND_WIDTH:
        return len(labels)
    row_count = -(-len(labels) // max(MAX_LEGEND_WIDTH // max(widths), 1))
    return -(-len(labels) // row_count)


def truncate_label(value: Scalar, max_width: int = 28) -> str:
    """Return `value` as one line of XML-safe text of at most `max_width`.

    The middle is elided, because similar names usually differ at the start or the end.
    """
    text = format_scalar(value)
    if len(text) > 2 * max_width:
        text = text[:max_width] + text[-max_width:]
    text = "".join(
        character
        if character.isprintable()
        else " "
        if character.isspace()
        else "\N{REPLACEMENT CHARACTER}"
        for character in text
    )
    if sum(map(_get_character_width, text)) <= max_width:
        return text
    head_length, tail_length = (
        sum(width <= (max_width - 1) / 2 for width in accumulate(map(_get_character_width, part)))
        for part in (text, text[::-1])
    )
    return f"{text[:head_length]}…{text[len(text) - tail_length :]}"


def format_class_label(label: Scalar) -> str:
    """Format a class label, as "class 1" if it is not a string, since 1 looks like a quantity."""
    return (
        truncate_label(label, 16)
        if isinstance(label, str)
        else f"class {truncate_label(label, 16)}"
    )


def _get_character_width(character: str) -> int:
    """Return the approximate display width of `character`: 2 if it is wide, or else 1."""
    return 2 if character in "MW@" or unicodedata.east_asian_width(character) in "WF" else 1


def truncate_classes[Class](
    classes: list[Class], max_count: int = MAX_SERIES
) -> tuple[list[Class], str]:
    """Return the first `max_count` classes, and a subtitle note that is "" if that is all."""
    note = f"{max_count} of {len(classes)} classes; select others with class="
    return classes[:max_count], note if len(classes) > max_count else ""
