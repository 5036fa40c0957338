// Every view is made of labelled boxes. A box has `from` and `to` on the x axis, `top` and `height`
// in pixels, a `style`, `lines` of text, perhaps `briefer` wordings, and `describe()` for its tooltip.

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

const INK_ON = { call: "#ffffff", message: "#ffffff", fault: "#ffffff", waiting: "#16191d", failed: "#16191d" };

class Chart {
  constructor(plot, { axis = null, onClick = () => {}, onPan = () => {} } = {}) {
    Object.assign(this, { plot, axis, onClick, onPan });
    this.marginTop = axis ? 24 : 2;
  }

  get width() {
    return Math.max(this.plot.clientWidth, 200);
  }

  async draw(boxes, range, height, { shapes = [], annotations = [], centred = false } = {}) {
    const scale = this.width / (range[1] - range[0]);
    const styles = [...new Set(boxes.map((box) => box.style))];
    this.boxes = styles.map((style) => boxes.filter((box) => box.style === style));
    const layout = {
      width: this.width,
      height: height + this.marginTop + 2,
      margin: { l: 0, r: 0, t: this.marginTop, b: 2 },
      font: { ...FONT, color: colour("ink") },
      paper_bgcolor: colour("page"),
      plot_bgcolor: colour("page"),
      barmode: "overlay",
      showlegend: false,
      hovermode: "closest",
      dragmode: this.axis ? "pan" : false,
      xaxis: {
        range: [...range],
        visible: Boolean(this.axis),
        fixedrange: !this.axis,
        side: "top",
        zeroline: false,
        gridcolor: colour("rule"),
        exponentformat: "none",
        ...structuredClone(this.axis),
      },
      yaxis: { range: [height, 0], visible: false, fixedrange: true },
      shapes,
      annotations,
    };
    const traces = this.boxes.map((alike) => barTrace(alike, scale, centred));
    await Plotly.react(this.plot, traces, layout, { displayModeBar: false, doubleClick: false, showTips: false });
    if (!this.listening) this.listen();
  }

  listen() {
    this.listening = true;
    const boxAt = ({ points: [point] }) => this.boxes[point.curveNumber][point.pointNumber];
    this.plot.on("plotly_click", (event) => {
      hideTooltip();
      this.onClick(boxAt(event), event.event);
    });
    this.plot.on("plotly_hover", (event) => showTooltip(boxAt(event).describe(), event.event));
    this.plot.on("plotly_unhover", hideTooltip);
    this.plot.on("plotly_relayout", () => this.onPan([...this.plot.layout.xaxis.range]));
  }
}

function barTrace(boxes, scale, centred) {
  const style = boxes[0].style;
  const [ink, page] = [colour("ink"), colour("page")];
  const widths = boxes.map((box) => Math.max(box.to - box.from, 2 / scale));
  const text = ({ lines, briefer = [] }, index) =>
    lines.map((line) => plotText(fittest([line, ...briefer], widths[index] * scale - 8))).filter(Boolean).join("<br>");
  return {
    type: "bar",
    name: style,
    orientation: "h",
    base: boxes.map((box) => box.from),
    x: widths,
    y: boxes.map((box) => box.top + box.height / 2),
    width: boxes.map((box) => box.height),
    text: boxes.map(text),
    textposition: "inside",
    insidetextanchor: centred ? "middle" : "start",
    constraintext: "none",
    textangle: 0,
    textfont: { ...FONT, color: INK_ON[style] ?? ink },
    hoverinfo: "none",
    marker: {
      color: colour(style),
      opacity: boxes.map((box) => (box.dimmed ? 0.35 : 1)),
      line: {
        color: boxes.map((box) => (box.lit ? ink : page)),
        width: boxes.map((box, index) => (box.lit ? 2.5 : widths[index] * scale > 5 ? 1 : 0)),
      },
    },
  };
}

function band(top, height, fill) {
  const across = { xref: "paper", x0: 0, x1: 1, layer: "below" };
  const rule = { ...across, type: "line", y0: top, y1: top, line: { color: colour("rule"), width: 1 } };
  const tint = { ...across, type: "rect", y0: top, y1: top + height, fillcolor: colour(fill), line: { width: 0 } };
  return fill ? [tint, rule] : [rule];
}

// The name beside a row of a chart.
function rowLabel(chart, { who, role }, top, height, ...rest) {
  const name = element("div", "", element("b", "", who), role && element("span", "badge", ROLES[role]));
  const label = element("div", role ? "label named" : "label", name, ...rest);
  Object.assign(label.style, { top: `${top + chart.marginTop}px`, height: `${height}px` });
  label.title = who;
  return label;
}

function showTooltip(lines, pointer) {
  const tooltip = find("#tooltip");
  tooltip.replaceChildren(...lines.filter(Boolean).map((line) => element("div", "", line)));
  tooltip.hidden = false;
  tooltip.style.left = "0";
  const left = Math.min(pointer.clientX + 14, innerWidth - tooltip.offsetWidth - 24);
  const fitsBelow = pointer.clientY + 18 + tooltip.offsetHeight < innerHeight;
  const top = fitsBelow ? pointer.clientY + 18 : pointer.clientY - tooltip.offsetHeight - 8;
  Object.assign(tooltip.style, { left: `${Math.max(left, 0)}px`, top: `${Math.max(top, 0)}px` });
}

function hideTooltip() {
  find("#tooltip").hidden = true;
}
