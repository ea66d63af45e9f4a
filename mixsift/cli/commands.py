"""From parsed flags to the Python calls."""

import shutil
from typing import Any

import mixsift as ms
from mixsift.report.text import render


def run(options: dict[str, Any]) -> None:
    call, source = getattr(ms, options.pop("command")), options.pop("data")
    data = ms.example(source.removeprefix("example:")) if source.startswith("example:") else ms.read(source)
    print(render(call(data=data, **options).sections(), shutil.get_terminal_size((100, 24)).columns))
