"""Says in words what the entries of `results.json` are: data, search, rules and omissions."""

from collections.abc import Iterator, Mapping
from typing import Any

Report = Mapping[str, Any]


def score_notes(reports: Mapping[str, Report]) -> Iterator[str]:
    """Lines about `reports`, each the entry of one set. What they all share is said once."""
    settings = {name: [_search(r["search"]), _scoring(r["scoring"])] for name, r in reports.items()}
    first, *others = settings.values()
    shared = [line for line in first if all(line in lines for lines in others)]
    yield from shared
    for name, report in reports.items():
        yield f"{name}: {_data(report['data'])}"
        particular = (line for line in settings[name] if line not in shared)
        yield from (f"  {line}" for line in (*particular, *_left_out(report), *_figures(report)))


def _search(search: Report) -> str:
    parts = [search["output"], f"beam {search['beam']}" if search["beam"] else "exact best path"]
    if "lm" in search:
        parts.append("LM {lm} (weight {lm_weight:g}, bonus {token_bonus:g})".format_map(search))
    if "phrases" in search:
        parts.append("phrases {phrases} (boost {boost:g})".format_map(search))
    if "blank_penalty" in search:
        parts.append("blank penalty {blank_penalty:g}".format_map(search))
    if "chunk_ms" in search:
        parts.append(
            "chunks of {chunk_ms} ms, left context {left_context_ms} ms".format_map(search)
        )
    return f"Search: {', '.join(parts)}"


def _scoring(scoring: Report) -> str:
    parts = ["without case or punctuation"]
    if scoring["language"]:
        parts.append(f"language {scoring['language']}")
    if scoring["unit"] == "mixed":
        parts.append("a character of a script without spaces is a word")
    if scoring["unscored_words"]:
        parts.append(f"unscored words: {' '.join(scoring['unscored_words'])}")
    return f"Scoring: {'; '.join(parts)}"


def _data(data: Report) -> str:
    sources = []
    for source in data["sources"]:
        details = ", ".join(f"{key} {value}" for key, value in source.items() if key != "path")
        sources.append(f"{source['path']} ({details})" if details else source["path"])
    return ("cuts held out of " if data["hold_out"] else "") + " + ".join(sources)


def _left_out(report: Report) -> Iterator[str]:
    left_out = report["left_out"]
    if held := report["data"].get("held_out"):
        if held["lost"]:
            lost = "{lost:,} of the {cuts:,} held-out cuts".format_map(held)
            yield f"{lost} are gone, or were trained on later"
        if held["scored"] < (left := held["cuts"] - held["lost"]):
            yield f"A fixed sample: {held['scored']:,} of {left:,} held-out cuts"
        if held["doubt"]:
            yield f"They may have been trained on: {held['doubt']}"
    if unread := report["unreadable"] - sum(left_out["deleted"].values()):
        yield f"{unread:,} counted as deleted: unreadable audio"
    for reason, count in left_out["deleted"].items():
        yield f"{count:,} counted as deleted: {reason}"
    for reason, count in left_out["not_scored"].items():
        yield f"{count:,} not scored: {reason}"


def _figures(report: Report) -> Iterator[str]:
    if interval := report["speaker_interval"]:
        yield "95% interval for other speakers: {:.1f}-{:.1f}".format(*interval)
    if written := report.get("as_written"):
        kept = " and ".join(key for key in ("case", "punctuation") if written[key] == "keep")
        yield f"With {kept}: WER {written['wer']:.2f}%, CER {written['cer']:.2f}%"
    if delay := report.get("delay_ms"):
        yield (
            f"Words come {delay['median']:.0f} ms after they end (median; 90% within "
            f"{delay['p90']:.0f} ms)"
        )
    if other := report.get("against"):
        rival = f"{other['path']} (head {other['head']})" if "head" in other else other["path"]
        interval = other["interval"] and " (95%: {:+.2f} to {:+.2f})".format(*other["interval"])
        yield f"Against {rival}:"
        yield (
            f"  {other['our_wer']:.2f}% to its {other['wer']:.2f}%, {other['difference']:+.2f} "
            f"points{interval or ''}, p = {other['p_value']:.4f}"
        )
