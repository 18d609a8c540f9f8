"""The templates, and the policy that keeps a page inert whatever text it shows."""

import base64
import hashlib
import re
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from warmlane.core import figures
from warmlane.core.fixes import OPT_IN
from warmlane.dashboard import view
from warmlane.ledger.selection import usd

STYLE = files("warmlane.dashboard").joinpath("style.css").read_text(encoding="utf-8")
_digest = base64.b64encode(hashlib.sha256(STYLE.encode()).digest()).decode()
POLICY = (
    f"default-src 'none'; style-src 'sha256-{_digest}'; img-src data:; base-uri 'none'; form-action 'none'"
)


def render(template: str, **values: object) -> str:
    return _templates.get_template(f"{template}.html").render(values)


def _shown(value: object) -> object:
    return figures.printable(value) if type(value) is str else value


def _with_code(text: str) -> Markup:
    """`Backticks` become code."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def _length(share: float | None) -> str:
    return f"{min(1, max(0, share or 0)):.2%}"


_templates = Environment(
    loader=PackageLoader("warmlane.dashboard"),
    autoescape=True,
    finalize=_shown,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters.update(
    money=figures.money,
    percent=figures.percent,
    figure=figures.count,
    duration=figures.duration,
    when=figures.when,
    words=figures.words,
    with_code=_with_code,
    svg_length=_length,
    usd=lambda nano_usd: figures.money(usd(nano_usd)),
)
_templates.globals.update(
    STYLE=Markup(STYLE),
    POLICY=POLICY,
    DASH=figures.UNKNOWN,
    OPT_IN=OPT_IN,
    ROOT=view.ROOT,
    RANGES=view.RANGES,
    ANY_CAUSE=view.ANY_CAUSE,
)
