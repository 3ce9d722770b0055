"""What `diagnose` returns, and how it reads as text and in a notebook."""

import html
import textwrap
from dataclasses import dataclass, field

from labutils.showing import Shown

INPUT_BOUND_FROM = 0.2  # the share of time spent waiting
_WRONG, _SLOW, _WELL, _UNSURE = "#D55E00", "#E69F00", "#009E73", "#999999"
_ONLY_SLOW = ("heavy-buffer", "varying-shapes", "python-in-pipeline", "repeated-work", "no-overlap")


@dataclass(frozen=True)
class Finding:
    code: str
    lesson: str
    evidence: str
    fix: str  # a line or two of code

    @property
    def message(self) -> str:
        return f"{self.evidence}\nFix:\n{textwrap.indent(self.fix, '    ')}"


@dataclass(repr=False)
class Report(Shown):
    """`not_checked` maps each code that could not be established, or "speed", to the reason."""

    findings: list[Finding] = field(default_factory=list)
    not_checked: dict[str, str] = field(default_factory=dict)
    wait_share: float | None = None
    slowest_stage: str | None = None
    step_seconds: float | None = None
    batch_seconds: float | None = None
    sampled: str = ""
    problem: str | None = None  # why the pipeline could not be read at all

    @property
    def verdict(self) -> str:
        if self.problem:
            return f"No diagnosis. {self.problem}"
        slowest = f" Slowest stage: {self.slowest_stage}." if self.slowest_stage else ""
        if self.wait_share is None or self.step_seconds is None:
            pace = f" A batch takes {duration(self.batch_seconds)}." if self.batch_seconds else ""
            return f"Input-bound or model-bound: not established.{pace}{slowest}"
        bound = "Input-bound" if self.wait_share >= INPUT_BOUND_FROM else "Model-bound"
        gain = 1 / max(1 - self.wait_share, 1e-3)
        return (
            f"{bound}: with a step of {duration(self.step_seconds)}, the model waits for input "
            f"{self.wait_share:.0%} of the time.{slowest} Fixing the input could make training at "
            f"most {gain:.1f}× as fast."
        )

    def __repr__(self) -> str:
        blocks = [_wrap(self.verdict)]
        for number, finding in enumerate(self.findings, start=1):
            blocks.append(
                f"{number}. {finding.code} (lesson {finding.lesson})\n"
                f"{_wrap(finding.evidence, '   ')}\n"
                f"   Fix:\n{textwrap.indent(finding.fix, ' ' * 7)}"
            )
        if not self.problem:
            blocks += [] if self.findings else ["No findings."]
            if reasons := [_wrap(line, "   ") for line in self._reasons()]:
                blocks.append("\n".join(["Not checked:", *reasons]))
            blocks.append(_wrap(self.sampled))
        return "\n\n".join(blocks)

    def to_html(self) -> str:
        """Only the borders are coloured, so the text suits a light theme and a dark one."""
        waiting = self.wait_share is not None and self.wait_share >= INPUT_BOUND_FROM
        colour = _UNSURE if self.wait_share is None else _SLOW if waiting else _WELL
        parts = [_box(_WRONG if self.problem else colour, f"<b>{_text(self.verdict)}</b>")]
        for number, finding in enumerate(self.findings, start=1):
            body = (
                f"<b>{number}. {finding.code}</b> · lesson {finding.lesson}<br>"
                f'{_text(finding.evidence)}<pre style="margin:6px 0 0;padding:6px;'
                f'white-space:pre-wrap;background:#8882">{html.escape(finding.fix)}</pre>'
            )
            parts.append(_box(_SLOW if finding.code in _ONLY_SLOW else _WRONG, body))
        if not self.problem:
            parts += [] if self.findings else [_box(_WELL, "No findings.")]
            notes = [f"Not checked: {line}" for line in self._reasons()] + [self.sampled]
            parts.append(_box(_UNSURE, f"<small>{'<br>'.join(map(_text, notes))}</small>"))
        # The classes stop Jupyter from reading a $ in a file name as mathematics.
        opening = '<div class="tex2jax_ignore mathjax_ignore" style="max-width:56em">'
        return f"{opening}{''.join(parts)}</div>"

    def _reasons(self) -> list[str]:
        codes: dict[str, list[str]] = {}
        for code, reason in self.not_checked.items():
            codes.setdefault(reason, []).append(code)
        return [f"{', '.join(names)}: {reason}." for reason, names in codes.items()]


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.1f} s"
    return f"{seconds * 1000:.0f} ms" if seconds >= 0.01 else f"{seconds * 1000:.2g} ms"


def size(count: float) -> str:
    unit, name = next((u for u in ((1e9, "GB"), (1e6, "MB")) if count >= u[0]), (1e3, "kB"))
    return f"{count / unit:,.1f} {name}"


def _wrap(text: str, indent: str = "") -> str:
    return textwrap.fill(
        text,
        96,
        initial_indent=indent,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _text(text: str) -> str:
    pieces = html.escape(text).split("`")
    return "".join(f"<code>{piece}</code>" if i % 2 else piece for i, piece in enumerate(pieces))


def _box(colour: str, body: str) -> str:
    return f'<div style="border-left:5px solid {colour};padding:6px 12px;margin:6px 0">{body}</div>'
