// Names and reasons come from outside, so everything is written as text.
const byId = (id) => document.getElementById(id);
const yesOrNo = (value) => (value ? "yes" : "no");

function fill(id, rows) {
  byId(id).replaceChildren();
  for (const cells of rows) {
    const row = byId(id).insertRow();
    for (const cell of cells) row.insertCell().append(cell ?? "");
  }
}

function stances(study) {
  const reasons = new Map(Object.entries(study.reasons));
  const line = ([site, stance]) => `${site}: ${stance}${reasons.has(site) ? ` (${reasons.get(site)})` : ""}`;
  return Object.entries(study.sites).map(line).join("\n");
}

function linked(name, study) {
  if (!["running", "paused"].includes(study.state)) return name;
  return Object.assign(document.createElement("a"), { href: `studies/${encodeURIComponent(name)}/`, textContent: name });
}

function draw(status) {
  const [sites, studies] = [Object.entries(status.sites), Object.entries(status.studies)];
  const connected = new Set(sites.filter(([, site]) => site.connected).map(([name]) => name));
  byId("headline").textContent = `Sites dial ${status.address}. ${connected.size} of ${sites.length} are connected.`;
  fill("pending", studies.flatMap(([name, s]) => s.pending.map((site) => [name, site, yesOrNo(connected.has(site))])));
  fill("studies", studies.map(([name, s]) => [
    linked(name, s), s.target, s.note ? `${s.state}: ${s.note}` : s.state, `${s.round} of ${s.rounds}`, stances(s),
  ]));
  fill("sites", sites.map(([name, s]) => [name, s.state, yesOrNo(s.connected), s.valid_until?.slice(0, 10)]));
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
