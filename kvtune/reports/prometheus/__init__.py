"""A result in the Prometheus text exposition format."""

import math
from collections.abc import Iterable

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from kvtune.records.common import Document
from kvtune.reports.plain_text import visible
from kvtune.reports.prometheus.gauges import GAUGES
from kvtune.reports.prometheus.readings import model_name, readings_of


def render_prometheus(document: Document) -> str:
    registry = CollectorRegistry()
    registry.register(_Report(document))
    return generate_latest(registry).decode()


class _Report(Collector):
    def __init__(self, document: Document) -> None:
        self._document = document

    def collect(self) -> Iterable[GaugeMetricFamily]:
        common = {"command": self._document.command, "model": model_name(self._document)}
        # Keyed by labels, since a policy or a size that is given twice is one series.
        series: dict[str, dict[tuple[str, ...], float]] = {}
        for labels, values in readings_of(self._document):
            given = {key: visible(str(text)) for key, text in (common | labels).items()}
            for name, value in values.items():
                if value is not None and math.isfinite(value):
                    key = tuple(given[label] for label in (*common, *GAUGES[name].labels))
                    series.setdefault(name, {})[key] = value
        for name, samples in series.items():
            gauge = GAUGES[name]
            family = GaugeMetricFamily(
                f"kvtune_{name}", gauge.meaning, labels=(*common, *gauge.labels)
            )
            for key, value in samples.items():
                family.add_metric(key, value)
            yield family
