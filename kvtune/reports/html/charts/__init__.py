"""The charts that each kind of document supports."""

from kvtune.records.analysis import Analysis
from kvtune.records.common import Document
from kvtune.records.explanation import Explanation
from kvtune.records.fleet_size import FleetSize
from kvtune.records.recommendation import Recommendation
from kvtune.records.replay import Replay
from kvtune.records.retention import Retention
from kvtune.records.simulation import SimulationReport
from kvtune.records.validation import Validation
from kvtune.reports.html.charts.analysis import analysis_charts
from kvtune.reports.html.charts.canvas import Plot
from kvtune.reports.html.charts.explanation import explanation_charts
from kvtune.reports.html.charts.fleet_size import fleet_size_charts
from kvtune.reports.html.charts.recommendation import recommendation_charts
from kvtune.reports.html.charts.replay import replay_charts
from kvtune.reports.html.charts.retention import retention_charts
from kvtune.reports.html.charts.simulation import simulation_charts
from kvtune.reports.html.charts.validation import validation_charts


def charts_of(document: Document) -> list[Plot]:
    match document:
        case Analysis():
            return analysis_charts(document)
        case Explanation():
            return explanation_charts(document)
        case Replay():
            return replay_charts(document)
        case Recommendation():
            return recommendation_charts(document)
        case Validation():
            return validation_charts(document)
        case SimulationReport():
            return simulation_charts(document)
        case FleetSize():
            return fleet_size_charts(document)
        case Retention():
            return retention_charts(document)
        case _:
            return []
