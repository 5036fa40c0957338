// Rank against position in one group.

const CELL_WIDTH = 180;
const CELL_HEIGHT = 58;
const CELL_STYLES = { finished: "frame", queued: "frame", stated: "step", unknown: "panel", unfinished: "waiting", failed: "failed" };

class AlignmentView {
  constructor() {
    this.chart = new Chart(find("#alignment .plot"), { axis: { tickprefix: "#", tickformat: "d", showgrid: false } });
  }

  start() {
    const select = find("#alignment-group");
    DATA.alignments.forEach(({ name }) => select.add(new Option(name)));
    select.onchange = () => this.draw();
    return this.draw();
  }

  draw() {
    const alignment = DATA.alignments[find("#alignment-group").selectedIndex];
    const { rows, columns, first, divergence } = alignment;
    const boxes = columns.flatMap((cells, column) =>
      cells.flatMap((cell, row) => (cell.state === "blank" ? [] : [cellBox(cell, rows[row], row, first + column)])),
    );
    const height = rows.length * CELL_HEIGHT + (divergence ? 22 : 0);
    const shapes = rows.flatMap(({ role }, row) => band(row * CELL_HEIGHT, CELL_HEIGHT, role && "blamed-lane"));
    const annotations = [];
    if (divergence) {
      const line = { color: colour("bad"), width: 2 };
      shapes.push({ type: "rect", x0: divergence - 0.5, x1: divergence + 0.5, y0: 1, y1: height - 1, line });
      const font = { color: colour("bad") };
      const hasGaps = columns.slice(0, divergence - first).some((cells) => cells.some(({ state }) => state === "stated"));
      const text = `<b>${hasGaps ? _("first known divergence") : _("first divergence")}</b>`;
      annotations.push({ x: divergence, y: height - 12, text, font, showarrow: false });
    }
    const labels = rows.map((row, index) => rowLabel(this.chart, row, index * CELL_HEIGHT, CELL_HEIGHT));
    find("#alignment .labels").replaceChildren(...labels);
    const others = DATA.groupsLeftOut && _n("Left out: {count} other group.", "Left out: {count} other groups.", DATA.groupsLeftOut);
    find("#alignment .note").textContent = [alignment.note, _("Ranks that did the same share a row."), others].filter(Boolean).join(" ");
    this.chart.axis.tickvals = columns.map((_, column) => first + column);
    const across = Math.max(Math.floor(this.chart.width / CELL_WIDTH), 2);
    const last = Math.min((divergence ?? alignment.anchor) + (across > 2), first + columns.length - 1);
    const left = Math.max(last - across + 1, first) - 0.52;
    return this.chart.draw(boxes, [left, left + across + 0.04], height, { shapes, annotations, centred: true });
  }
}

function cellBox(cell, { who, role }, row, seq) {
  // A rank that is absent only because it waits elsewhere is not at fault.
  const absent = role === "culprit" ? "fault" : "panel";
  const outcome = { unfinished: _("unfinished"), failed: _("failed"), differs: _("differs") }[cell.state];
  const [what, ...rest] = cell.lines;
  return {
    from: seq - 0.48,
    to: seq + 0.48,
    top: row * CELL_HEIGHT + 4,
    height: CELL_HEIGHT - 8,
    style: { ...CELL_STYLES, differs: "fault", absent }[cell.state],
    lines: [outcome ? `${what}: ${outcome}` : what, ...rest],
    describe: () => [_("{who} at #{seq}", { who, seq }), cell.lines.filter(Boolean).join(", "), outcome, cell.origin],
  };
}
