"""What was read, and what it can and cannot show."""

from collections import Counter

from warmlane.ledger import Totals
from warmlane.logs.analysis import Analysis
from warmlane.logs.skipped import Skipped

MAX_SHOWN = 10
AGENTS = {"Claude Code", "Codex", "opencode", "Gemini CLI"}
CAVEATS = {
    "counts": (
        "had counts alone. These show expiry, compaction and a change of model or host, but not which text"
        " broke a prefix: such a miss is `unknown` unless the host diagnosed it. For that, log request"
        " bodies or use `warmlane run`."
    ),
    "guessed": (
        "had counts alone, and no session. Conversations were guessed from prompt sizes, and one that never"
        " hit is not seen, so losses may be too low. Counts cannot show which text broke a prefix."
    ),
    "imagined": (
        "had bodies but no replies. Their tokens are estimated, their hits are those of a host that keeps"
        " its contract, and output is left out. Those with no time are taken as sent without a pause."
    ),
    "unordered": "came too far out of order to be explained. Sort the log oldest first.",
}


def sources_of(analysis: Analysis) -> list[dict[str, object]]:
    sources: list[dict[str, object]] = []
    for name, files in analysis.files.items():
        bases = {basis: n for (source, basis), n in analysis.requests.items() if source == name}
        sources.append({"name": name, "files": files, "requests": sum(bases.values()), "evidence": bases})
    return sources


def notes_on(analysis: Analysis, totals: Totals) -> list[str]:
    sources, bases = Counter[str](), Counter[str]()
    for (source, basis), requests in analysis.requests.items():
        sources[source] += requests
        bases[basis] += requests
    notes = [
        f"{name}: {_some(sources[name], 'request')} in {_some(files, 'file')}."
        for name, files in analysis.files.items()
    ]
    if AGENTS & sources.keys():
        notes.append(
            "A tenant is a project here. Agents log no counts for some calls, such as those for titles."
        )
    if totals.computed_usd:
        notes.append(
            "Computed dollars are list-price equivalents: what these tokens cost through the API."
            " A subscription or a negotiated rate bills otherwise."
        )
    return notes + [
        f"{_some(bases[name], 'request')} {text}" for name, text in CAVEATS.items() if bases[name]
    ]


def warnings_of(skipped: Skipped) -> list[str]:
    if not skipped.named:
        return []
    shown = skipped.named[:MAX_SHOWN]
    more = skipped.lines + skipped.files - len(shown)
    return [
        f"Left out {_some(skipped.lines, 'bad line')} and {_some(skipped.files, 'file')}:",
        *(f"  {skip}" for skip in shown),
        *[f"  and {more:,} more; see `skipped` in --json"] * bool(more),
    ]


def _some(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
