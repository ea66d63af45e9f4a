"""Makes matplotlib figures in one style, in which a label is plain text in any script."""

import io
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib
from matplotlib import font_manager, rcsetup
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

_WIDE_SCRIPT_FONTS = (
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",
    "Noto Sans SC",
    "Source Han Sans SC",
    "Microsoft YaHei",
    "SimHei",
    "PingFang SC",
    "Hiragino Sans GB",
    "WenQuanYi Zen Hei",
    "WenQuanYi Micro Hei",
    "Malgun Gothic",
    "Arial Unicode MS",
)
_COLOURS = ["#1f5f99", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555", "#8c564b"]


class Chart(Figure):
    """A figure that a notebook shows once, though it is both a cell's value and open in pyplot."""

    def _ipython_display_(self) -> None:
        from IPython.display import Image, display
        from matplotlib import pyplot

        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        pyplot.close(self)
        display(Image(buffer.getvalue()))


def _style() -> Any:
    installed = set(font_manager.get_font_names())
    fallbacks = [name for name in _WIDE_SCRIPT_FONTS if name in installed]
    return matplotlib.rc_context(
        {
            "font.family": [*matplotlib.rcParams["font.family"], *fallbacks],
            "font.size": 9,
            "text.parse_math": False,
            "text.usetex": False,
            "axes.formatter.use_mathtext": False,
            "axes.prop_cycle": rcsetup.cycler(color=_COLOURS),
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.titlesize": "medium",
            "legend.frameon": False,
            "svg.fonttype": "none",
            "svg.hashsalt": "mixsift",
        }
    )


def on_screen(draw: Callable[[Figure], None]) -> Figure:
    """A pyplot figure, so that `pyplot.show()` shows it."""
    from matplotlib import pyplot

    # Outside the style, whose end would undo the settings that a notebook's backend makes as it starts.
    figure = pyplot.figure(layout="constrained", FigureClass=Chart)
    with _style():
        try:
            draw(figure)
        except BaseException:
            pyplot.close(figure)
            raise
        for line in figure.findobj(Line2D):
            line.set_color(to_rgba(line.get_color()))  # A line looks "C0" up when it is drawn, outside this style.
    return figure


def as_file(draw: Callable[[Figure], None], form: str) -> bytes:
    """A picture for print: 300 dots an inch, or in a PDF with TrueType fonts."""
    buffer = io.BytesIO()
    with _style(), matplotlib.rc_context({"pdf.fonttype": 42}):
        figure = Figure(layout="constrained")
        draw(figure)
        figure.savefig(buffer, format=form, dpi=300)
    return buffer.getvalue()


def as_svg(draw: Callable[[Figure], None]) -> bytes:
    """A picture whose text the reader's browser sets, so this machine needs no font for it."""
    buffer = io.BytesIO()
    with _style(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Glyph \d+ .*missing|Matplotlib currently does not support")
        figure = Figure(layout="constrained")
        draw(figure)
        figure.savefig(buffer, format="svg", dpi=150, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return buffer.getvalue()
