// The time of each step, over the whole job. A click shows that step in the timeline.

const STEPS_HEIGHT = 70;

class StepsView {
  constructor(views) {
    this.chart = new Chart(find("#steps .plot"), {
      axis: { tickformat: "d", showgrid: false, fixedrange: true },
      onClick: async ({ step }) => {
        find("#go-to").value = _("step {step}", { step });
        find("#timeline .problem").textContent = await goToStep(views.timeline, step);
        find("#timeline").scrollIntoView({ block: "nearest" });
      },
    });
  }

  start() {
    return this.draw();
  }

  draw() {
    const { bars, rank } = DATA.steps;
    const times = bars.map(([, , , from, to]) => to - from).sort((a, b) => a - b);
    const [usual, longest] = [times[times.length >> 1], times.at(-1)];
    const tallest = Math.min(longest, 5 * usual) || 1;
    const boxes = bars.map(([first, last, step, from, to]) => {
      const height = Math.max(Math.min((to - from) / tallest, 1) * STEPS_HEIGHT, 6);
      const among = last > first && _("the slowest of steps {first} to {last}", { first, last });
      const describe = () => [`${_("step {step}", { step })}: ${duration(to - from)}`, among, _("Click to go there.")];
      const style = to - from > 2 * usual ? "failed" : "span";
      return { from: first - 0.5, to: last + 0.5, top: STEPS_HEIGHT - height, height, style, step, lines: [], describe };
    });
    const fields = { rank, usual: duration(usual), longest: duration(longest) };
    const note = _("On rank {rank}. A usual bar is {usual}, and the longest {longest}. Those above twice the usual are pink.", fields);
    find("#steps .note").textContent = note;
    const range = [boxes[0].from, boxes.at(-1).to];
    this.chart.axis.dtick = range[1] - range[0] < 12 ? 1 : undefined;
    return this.chart.draw(boxes, range, STEPS_HEIGHT);
  }
}
