"""The commands and their flags."""

import argparse


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("mixsift", description="Fit and rank every mixed model within one formula.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, purpose in (("select", "fit and rank every candidate"), ("fit", "fit one model")):
        command = commands.add_parser(name, help=purpose, argument_default=argparse.SUPPRESS)
        command.add_argument("data", metavar="DATA", help="a file, or example:NAME")
        command.add_argument("formula", metavar="FORMULA")
        for flag in ("--family", "--backend", "--weights", "--event", "--reference"):
            command.add_argument(flag)
        if name == "select":
            command.add_argument("--criterion")
            command.add_argument("--top", type=int)
    return parser
