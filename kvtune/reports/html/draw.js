"use strict";

// The buttons are listed one by one, since plotly's own set can send a chart to its cloud.
const CONFIG = {
  displaylogo: false,
  modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]],
  showTips: false,
  typesetMath: false,
};

// Colours that depend on the light or dark scheme come from the style sheet.
function theme() {
  const style = getComputedStyle(document.body);
  const [card, text, muted, rule] = ["--card", "--text", "--muted", "--rule"].map((name) =>
    style.getPropertyValue(name).trim(),
  );
  const axis = { gridcolor: rule, linecolor: rule, zerolinecolor: muted, automargin: true };
  axis.title = { font: { size: 12 } };
  axis.ticklabelstandoff = 4;
  return {
    layout: {
      font: { family: style.fontFamily, size: 12, color: muted },
      paper_bgcolor: card,
      plot_bgcolor: card,
      hoverlabel: { bgcolor: card, font: { color: text }, align: "left" },
      modebar: { bgcolor: card, color: muted, activecolor: text },
      annotationdefaults: { bgcolor: card },
      xaxis: axis,
      yaxis: axis,
    },
  };
}

function draw(plot) {
  const { data, layout } = JSON.parse(plot.nextElementSibling.textContent);
  // On a touch screen, a drag has to scroll the page.
  const dragmode = matchMedia("(pointer: coarse)").matches ? false : "zoom";
  const width = plot.clientWidth;
  Plotly.react(plot, data, { ...layout, template: theme(), dragmode, width, uirevision: 1 }, CONFIG);
}

const plots = document.querySelectorAll(".plot");
const drawAll = () => plots.forEach(draw);
drawAll();
addEventListener("resize", drawAll);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawAll);
