// Arrows from each send to the receive that took it, where both are drawn.

const MOST_ARROWS = 120;

function messageArrows(boxes, [left, right]) {
  const drawn = boxes.filter(({ bar, merged, style }) => bar.call?.isMessage && merged === 1 && style !== "device");
  const sends = new Map(drawn.filter(({ bar }) => bar.call.name === "send").map((box) => [identity(box.bar.call), box]));
  const pairs = drawn
    .filter(({ bar }) => bar.call.name === "recv" && sends.has(identity(bar.call)))
    .map((receive) => [sends.get(identity(receive.bar.call)), receive])
    .filter(([send, receive]) => send.bar.from >= left && (receive.bar.to <= right || receive.bar.to === Infinity));
  if (pairs.length > MOST_ARROWS) return [];
  return pairs.map(([send, receive]) => {
    const goesDown = send.top < receive.top;
    return {
      from: [send.from, send.top + (goesDown ? send.height : 0)],
      to: [receive.bar.to < Infinity ? receive.to : Math.max(send.from, receive.from), receive.top + (goesDown ? 0 : receive.height)],
    };
  });
}

// As one path, since Plotly lays each annotation out by itself, which is slow.
function arrowsShape(arrows, scale) {
  const stroke = ({ from: [x0, y0], to: [x1, y1] }) => {
    const angle = Math.atan2(y1 - y0, (x1 - x0) * scale);
    const barb = (turn) => `${x1 - (7 * Math.cos(angle + turn)) / scale},${y1 - 7 * Math.sin(angle + turn)}`;
    return `M${x0},${y0}L${x1},${y1}M${barb(0.4)}L${x1},${y1}L${barb(-0.4)}`;
  };
  return { type: "path", name: "messages", path: arrows.map(stroke).join(""), line: { color: colour("ink"), width: 1 } };
}
