// A cell for each rank, in a block for each host or group. A click shows the rank in the timeline.

// The commonest wait is the palest, so that the others stand out.
const WAIT_STYLES = ["frame", "waiting", "failed", "message", "call", "device"];

class RankMapView {
  constructor(views) {
    this.timeline = views.timeline;
    let waits = 0;
    this.states = DATA.rankMap.states.map((state, index) => ({
      ...state,
      letter: String.fromCharCode(97 + Math.min(index, 25)),
      style: state.waits ? WAIT_STYLES[Math.min(waits++, WAIT_STYLES.length - 1)] : "step",
    }));
  }

  start() {
    const select = find("#rank-map select");
    DATA.rankMap.arrangements.forEach(({ name }) => select.add(new Option(name)));
    select.onchange = () => this.lay(select.selectedIndex);
    find("#rank-map .blocks").onclick = async ({ target }) => {
      if (!target.dataset.rank || !this.timeline) return;
      find("#rank-filter").value = target.dataset.rank;
      await this.timeline.filter();
      find("#timeline").scrollIntoView();
    };
    const ranks = Object.values(DATA.rankMap.ranks);
    const entry = (state, index) => {
      const total = ranks.filter(([own, role]) => own === index && !role).length;
      return total ? element("span", "", this.cell(state), `${state.text} (${count(total)})`) : "";
    };
    const named = [...new Set(ranks.map(([, role]) => role))].filter(Boolean);
    const roles = named.map((role) => element("span", "", this.cell({ letter: "!" }, role), ROLES[role]));
    find("#rank-map .legend").replaceChildren(...roles, ...this.states.map(entry));
    this.lay(0);
  }

  draw() {}

  cell({ letter, style }, role = "") {
    const cell = element("b", `cell ${role ? "fault" : style}`, role ? "!" : letter);
    cell.style.background = `var(--${role ? "fault" : style})`;
    return cell;
  }

  lay(index) {
    const block = ([name, ranks]) => {
      const known = ranks.filter((rank) => rank in DATA.rankMap.ranks);
      const cells = known.map((rank) => {
        const [state, role] = DATA.rankMap.ranks[rank];
        const cell = this.cell(this.states[state], role);
        cell.title = [`rank ${rank}`, ROLES[role], this.states[state].text].filter(Boolean).join(_(", "));
        cell.dataset.rank = rank;
        return cell;
      });
      const isNamed = known.some((rank) => DATA.rankMap.ranks[rank][1]);
      return element("div", isNamed ? "block named" : "block", element("div", "name", name), element("div", "cells", ...cells));
    };
    find("#rank-map .blocks").replaceChildren(...DATA.rankMap.arrangements[index].blocks.map(block));
  }
}
