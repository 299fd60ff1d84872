"""Turns the parts' standard log records into one line each: JSON for machines, columns for a terminal."""

import logging
import sys

import structlog
from structlog.typing import Processor


def configure(level: str, style: str) -> None:
    """`style` is json, text, or auto for text on a terminal."""
    on_terminal = sys.stderr.isatty()
    render: list[Processor] = [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    stamp = structlog.processors.TimeStamper("iso", key="timestamp")
    if style == "text" or (style == "auto" and on_terminal):
        plain = structlog.dev.plain_traceback
        render = [
            structlog.dev.ConsoleRenderer(colors=on_terminal, exception_formatter=plain, sort_keys=False)
        ]
        stamp = structlog.processors.TimeStamper("%H:%M:%S", utc=False)
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[
                structlog.stdlib.ExtraAdder(),
                structlog.stdlib.add_log_level,
                structlog.stdlib.add_logger_name,
                stamp,
            ],
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *render],
        )
    )
    # Libraries stay at warning whatever the level: their debug lines can hold tokens.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for package in ("spillway", "provider", "expander", "controllers", "fleet"):
        logging.getLogger(package).setLevel(level.upper())
