// The chain or cycle of waits. An arrow points at the ranks that are waited for.

const WAIT_BOX = { width: 290, height: 58, gapX: 64, gapY: 18 };
const LEAST_WAIT_WIDTH = 170;

class WaitsView {
  constructor() {
    this.chart = new Chart(find("#waits .plot"));
  }

  start() {
    return this.draw();
  }

  draw() {
    const { boxes, leftOut } = DATA.waits;
    const depths = depthsOf(boxes.length, DATA.waits.arrows);
    const arrows = depths ? withoutShortcuts(DATA.waits.arrows) : DATA.waits.arrows;
    const layout = depths ? inColumns(depths, this.chart.width) : inRing(boxes.length, arrows, this.chart.width);
    const { centres, width } = layout.width < LEAST_WAIT_WIDTH ? turned(layout, this.chart.width) : layout;
    const drawn = boxes.map(({ who, text, role }, index) => ({
      from: centres[index].x - width / 2,
      to: centres[index].x + width / 2,
      top: centres[index].y - WAIT_BOX.height / 2,
      height: WAIT_BOX.height,
      style: role === "culprit" ? "fault" : arrows.some(([source]) => source === index) ? "waiting" : "step",
      lines: [role ? `${who} (${ROLES[role]})` : who, ...wrapped(text, width - 12, 2)],
      describe: () => [who, text],
    }));
    const isMutual = (source, target) => arrows.some(([a, b]) => a === target && b === source);
    const annotations = arrows.map(([a, b]) => arrow(centres[a], centres[b], width, isMutual(a, b) ? 10 : 0));
    const notes = [
      _("An arrow means “waits for”."),
      !depths && _("They form a cycle, so none of these ranks can go on."),
      leftOut && _n("Left out: {count} further wait.", "Left out: {count} further waits.", leftOut),
    ];
    find("#waits .note").textContent = notes.filter(Boolean).join(" ");
    const height = Math.max(...drawn.map((box) => box.top + box.height)) + 2;
    return this.chart.draw(drawn, [0, this.chart.width], height, { annotations, centred: true });
  }
}

// The longest chain from each box to one that waits for nobody; null if there is a cycle.
function depthsOf(boxCount, arrows) {
  const depths = new Array(boxCount).fill(0);
  for (let round = 0; round <= boxCount; round += 1) {
    const behind = arrows.filter(([source, target]) => depths[source] <= depths[target]);
    if (!behind.length) return depths;
    for (const [source, target] of behind) depths[source] = Math.max(depths[source], depths[target] + 1);
  }
  return null;
}

// An arrow says nothing new where a longer chain leads to the same box.
function withoutShortcuts(arrows) {
  const onward = (box) => arrows.filter(([source]) => source === box).map(([, target]) => target);
  const beyond = (box) => {
    const reached = new Set(onward(box).flatMap(onward));
    for (const next of reached) onward(next).forEach((further) => reached.add(further));
    return reached;
  };
  return arrows.filter(([source, target]) => !beyond(source).has(target));
}

function boxWidth(columns, room) {
  return Math.max(Math.min(WAIT_BOX.width, (room + WAIT_BOX.gapX) / columns - WAIT_BOX.gapX), 40);
}

function centreAt(column, row, width, gapY) {
  return { x: width / 2 + column * (width + WAIT_BOX.gapX), y: WAIT_BOX.height / 2 + row * (WAIT_BOX.height + gapY) };
}

function inColumns(depths, room) {
  const deepest = Math.max(...depths);
  const width = boxWidth(deepest + 1, room);
  const sizes = depths.map((depth) => depths.filter((other) => other === depth).length);
  const tallest = Math.max(...sizes);
  const centres = depths.map((depth, index) => {
    const row = depths.slice(0, index).filter((other) => other === depth).length + (tallest - sizes[index]) / 2;
    return centreAt(deepest - depth, row, width, WAIT_BOX.gapY);
  });
  return { centres, width };
}

// Follows the arrows along the top row and back along the bottom one.
function inRing(boxCount, arrows, room) {
  const order = [];
  const visit = (index) => {
    if (order.includes(index)) return;
    order.push(index);
    arrows.filter(([source]) => source === index).forEach(([, target]) => visit(target));
  };
  for (let index = 0; index < boxCount; index += 1) visit(index);
  const columns = Math.max(Math.ceil(boxCount / 2), 2);
  const width = boxWidth(columns, room);
  const centres = [];
  order.forEach((index, step) => {
    const [column, row] = step < columns ? [step, 0] : [2 * columns - 1 - step, 1];
    centres[index] = centreAt(column, row, width, 44);
  });
  return { centres, width };
}

// On a narrow screen, columns become rows.
function turned({ centres }, room) {
  const [xs, ys] = ["x", "y"].map((axis) => [...new Set(centres.map((centre) => centre[axis]))].sort((a, b) => a - b));
  const across = Math.max(...xs.map((x) => centres.filter((centre) => centre.x === x).length));
  const width = Math.min(WAIT_BOX.width, room / across - (across > 1 ? 26 : 0));
  const left = (y) => (ys.length > 1 ? ((y - ys[0]) / (ys.at(-1) - ys[0])) * (room - width) : 0);
  return { width, centres: centres.map(({ x, y }) => ({ x: width / 2 + left(y), y: centreAt(0, xs.indexOf(x), width, 34).y })) };
}

// From the edge of one box to the edge of the other, moved aside if another runs the other way.
function arrow(from, to, width, aside) {
  const [dx, dy] = [to.x - from.x, to.y - from.y];
  const length = Math.hypot(dx, dy);
  const inside = Math.min((width / 2 + 3) / Math.abs(dx), (WAIT_BOX.height / 2 + 3) / Math.abs(dy));
  const at = (share) => [from.x + share * dx + (aside * dy) / length, from.y + share * dy - (aside * dx) / length];
  const [[ax, ay], [x, y]] = [at(inside), at(1 - inside)];
  return { x, y, ax, ay, axref: "x", ayref: "y", text: "", arrowhead: 2, arrowwidth: 2, arrowcolor: colour("ink") };
}
