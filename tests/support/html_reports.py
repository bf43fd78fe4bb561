"""Made-up documents of the commands that need torch, and a reader of HTML reports."""

import json
from html.parser import HTMLParser

from kvtune.records.common import Notice, TraceSummary
from kvtune.records.retention import Recall, Retention, RetentionResult
from kvtune.records.validation import Arm, ArmTier, Gain, Validation, Verdict

MARKUP = '</script><!--<img src="x"><b>&amp;%{x}$y$'


def validation(name="plan", clock="time"):
    def arm(name, hits, predicted_s, measured_s):
        tiers = [ArmTier("hbm", "lru", hits, hits - 1, 0), ArmTier("dram", "lru", 70, 70, 0.1)]
        return Arm(name, tiers, hits + 70, hits + 69, predicted_s, measured_s, [], 1, 2, 3, 0, 0)

    return Validation(
        command="validate",
        settings={"clock": clock, "first_request": 0, "requests": 4, "plan": name}
        | {"gpu": "h100", "tp": 2},
        warnings=[Notice("made_up", name)],
        trace=TraceSummary(4, 2048, 0, 512, 4, 2, 3.0, "", synthetic=True),
        model=None,
        device="cuda",
        verdict=Verdict.CONFIRMED,
        gain=Gain(0.2, 0.2, 0.25, 0.2, 0.3),
        max_attention_error=0.001,
        failed_checks=[],
        arms=[arm(name, 300, 8.0, 9.0), arm("default", 100, 10.0, 12.0)],
    )


def retention(more_budgets=0):
    def result(method, budget, recalled):
        recall = [Recall(d, n, 4) for d, n in zip((0, 0.5, 1), recalled, strict=True)]
        return RetentionResult(method, budget, 10, 100, budget, 9, [9] * 5, 0, 1, 0.3, recall, 0)

    return Retention(
        command="retention",
        settings={"model": "made-up", "text_tokens": 50, "max_quality_loss": 0.05},
        warnings=[],
        full=result("full", 1, (4, 4, 4)),
        results=[result("window", 0.2, (0, 1, 4))]
        + [result("h2o", 0.3 + 0.01 * n, (4, 4, 4)) for n in range(more_budgets)],
        choice=None,
        gates=[],
    )


class Report(HTMLParser):
    """`texts` holds each element's own text after its tag, and `figures` each chart by title."""

    def __init__(self, html):
        super().__init__()
        self.texts, self.figures = [], {}
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.texts.append(["json" if ("type", "application/json") in attrs else tag, ""])

    def handle_data(self, data):
        if self.texts:
            self.texts[-1][1] += data

    def handle_endtag(self, tag):
        if tag == "script" and self.texts[-1][0] == "json":
            self.figures[self.of("h2")[-1]] = json.loads(self.texts[-1][1])

    def of(self, tag):
        return [text.strip() for found, text in self.texts if found == tag]

    def series(self, title):
        return {series.get("name"): series for series in self.figures[title]["data"]}

    def rows(self, title):
        names = self.figures[title]["layout"]["yaxis"]["ticktext"]
        return [name.replace("<br>", " ") for name in names]
