// The stall stacks of all processes, merged. Each branch is labelled with its ranks.

class FlameView {
  constructor() {
    this.chart = new Chart(find("#flame .plot"), { onClick: (box) => this.widen(box.path) });
    this.widened = [];
  }

  start() {
    const { launchersLeftOut } = DATA.flame;
    const leftOut = _n("Left out: {count} launcher.", "Left out: {count} launchers.", launchersLeftOut);
    if (launchersLeftOut) find("#flame .note span").textContent = leftOut;
    return this.draw();
  }

  widen(path) {
    this.widened = path;
    return this.draw();
  }

  draw() {
    const boxes = [];
    const add = (path, from, to) => {
      const node = path.at(-1);
      boxes.push(flameBox(path, from, to));
      const only = this.widened[path.length];
      const children = only && this.widened[path.length - 1] === node ? [only] : node.children;
      const ending = only ? 0 : node.count - children.reduce((sum, child) => sum + child.count, 0);
      // One rank in a thousand is the one that matters, so its branch must stay readable.
      const weight = (processes) => Math.max(processes, node.count / 3);
      const total = children.reduce((sum, child) => sum + weight(child.count), ending && weight(ending));
      let left = from;
      for (const child of children) {
        const right = left + ((to - from) * weight(child.count)) / total;
        add([...path, child], left, right);
        left = right;
      }
    };
    add([DATA.flame], 0, 1);
    return this.chart.draw(boxes, [0, 1], Math.max(...boxes.map((box) => box.top + box.height)));
  }
}

function flameBox(path, from, to) {
  const [node, parent] = [path.at(-1), path.at(-2)];
  const who = parent?.count !== node.count && `${node.who}${node.culprit ? ` (${ROLES.culprit})` : ""}`;
  return {
    from,
    to,
    path,
    top: (path.length - 1) * (ROW_HEIGHT + 2),
    height: ROW_HEIGHT + 1,
    style: node.culprit ? "fault" : node.own ? "frame" : "step",
    lines: [[who, node.text].filter(Boolean).join(": ")],
    describe: () => [node.who, ...(node.frames.length ? node.frames : [node.text])],
  };
}
