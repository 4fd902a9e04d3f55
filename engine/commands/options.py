"""What the commands' options have in common."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from engine.settings import Settings, load
from storage.errors import UsageError
from storage.times import TIME, end_of, start_of

T = TypeVar("T")


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See --help.")


def within(kind: Callable[[str], float], least: float, most: float, allowed: str) -> Callable[[str], float]:
    def convert(text: str) -> float:
        if not least <= kind(text) <= most:
            raise ValueError(text)
        return kind(text)

    return typed(convert, allowed)


def parser_for(description: str | None, network: bool) -> Parser:
    parser = Parser(description=description, allow_abbrev=False)
    parser.add_argument("--data", metavar="DIR", help="the folder of the store (default: data)")
    parser.add_argument("--config", metavar="FILE", type=Path, help="the settings (default: config.toml)")
    if network:
        parser.add_argument("--port", metavar="N", help="the UDP port (default: any free one)")
        parser.add_argument("--bootstrap", metavar="HOST:PORT", action="append", help="replaces the configured list")
        parser.add_argument("--exclude", metavar="CIDR|FILE", action="append", help="never contact these; repeatable")
        parser.add_argument("--rate", metavar="auto|max|N", help="queries a second, over all processes")
    return parser


def settings_of(options: argparse.Namespace) -> Settings:
    return load(options.config, vars(options))


def typed(convert: Callable[[str], T], allowed: str) -> Callable[[str], T]:
    def checked(text: str) -> T:
        try:
            return convert(text.strip())
        except ValueError:
            raise argparse.ArgumentTypeError(f"{text!r} is not {allowed}") from None

    return checked


def several(convert: Callable[[str], T], allowed: str) -> dict[str, Any]:
    """An option that can be repeated, or take values between commas."""
    each = typed(convert, allowed)
    return {"action": "extend", "default": [], "type": lambda text: [each(part) for part in text.split(",")]}


start_time, end_time = typed(start_of, TIME), typed(end_of, TIME)
SECONDS = within(float, 1e-3, 1e9, "a number of seconds above 0")
