// Names come from outside, so everything is written as text.
const byId = (id) => document.getElementById(id);

function bytes(count) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(count, 1)) / 3));
  return `${(count / 1000 ** power).toFixed(power ? 1 : 0)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

function fill(id, rows) {
  byId(id).replaceChildren();
  for (const cells of rows) {
    const row = byId(id).insertRow();
    for (const cell of cells) row.insertCell().textContent = cell;
  }
}

function drawCurve({ curve, rounds, metric, constant }) {
  if (!curve.length) return;
  const values = curve.map(([, value]) => value);
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const point = ([round, value]) => `${60 + (840 * round) / rounds},${120 - (110 * (value - low)) / (high - low || 1)}`;
  byId("curve").setAttribute("points", curve.map(point).join(" "));
  byId("low").textContent = low.toPrecision(4);
  byId("high").textContent = high.toPrecision(4);
  const beside = constant === null ? "" : ` (constant answer: ${constant.toPrecision(4)})`;
  byId("curve-title").textContent = `Median claimed ${metric}: ${values.at(-1).toPrecision(4)}${beside}`;
}

function draw(status) {
  const connected = status.clients.filter((client) => client.state === "connected").length;
  const members = status.clients.filter((client) => client.state !== "off the roster").length;
  byId("headline").textContent =
    `Round ${status.round} of ${status.rounds}, ${status.failed_rounds} failed. ` +
    `${connected} of ${members} clients are connected.`;
  byId("paused").hidden = !status.paused;
  byId("paused").textContent = `Paused: ${status.paused}.`;
  byId("bar").value = status.round / status.rounds;
  drawCurve(status);
  fill("rounds", status.recent.reverse().map((r) => [
    r.round, r.failed ? `${r.kind} (failed)` : r.kind, r.cohort.length, r.missing.join(", "),
    Object.entries(r.rejected).map(([name, reason]) => `${name} (${reason})`).join(", "),
    r.clipped.length, r.seconds.toFixed(2),
  ]));
  const barred = status.clients.filter((client) => client.barred_since !== null);
  byId("barring").hidden = !barred.length;
  fill("barred", barred.map((client) => [client.name, client.barred_since]));
  fill("clients", status.clients.map((c) => [
    c.name, c.state, c.missing, c.rejected, c.clipped, bytes(c.bytes_up), bytes(c.bytes_down),
    c.reply_seconds === null ? "" : `${c.reply_seconds.toFixed(2)} s${c.slow ? " (slow: not waited for)" : ""}`,
  ]));
}

async function refresh() {
  try {
    draw(await (await fetch("status.json")).json());
    byId("lost").hidden = true;
  } catch {
    byId("lost").hidden = false;
  }
  setTimeout(refresh, 1000);
}

refresh();
