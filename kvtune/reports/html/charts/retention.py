"""The charts of `retention`."""

from kvtune.records.retention import Retention
from kvtune.reports.html.charts.canvas import INK, Plot, label, rows_canvas
from kvtune.reports.pages.retention import label_of, results_of

_LOST_TO_RECALLED = [[0, "#f0a04b"], [0.5, "#f1ede4"], [1, "#6aaaf0"]]


def retention_charts(report: Retention) -> list[Plot]:
    if not report.full.recall:
        return []
    results = results_of(report)
    depths = [f"{depth.depth_ratio:.0%}" for depth in report.full.recall]
    x_axis = {
        "title": {"text": "Depth in the prompt, from its start", "standoff": 6},
        "tickvals": list(range(len(depths))),
        "ticktext": depths,
        "showgrid": False,
        "zeroline": False,
    }
    names = list(map(label_of, results))
    figure = rows_canvas(names, x_axis)
    figure.add_heatmap(
        z=[[d.recalled / d.asked if d.asked else None for d in r.recall] for r in results],
        text=[[f"{d.recalled}/{d.asked}" for d in r.recall] for r in results],
        hovertext=[
            [label(name, f"{d.recalled} of {d.asked} recalled") for d in r.recall]
            for name, r in zip(names, results, strict=True)
        ],
        hoverinfo="text",
        texttemplate="%{text}",
        textfont={"color": INK, "size": 12},
        colorscale=_LOST_TO_RECALLED,
        showscale=False,
        zmin=0,
        zmax=1,
        xgap=2,
        ygap=2,
    )
    figure.update_layout(showlegend=False)
    caption = f"Measured on {report.settings['model']}: facts recalled, of those asked for."
    return [Plot("Recall, by method and depth", caption, figure, is_wide=True)]
