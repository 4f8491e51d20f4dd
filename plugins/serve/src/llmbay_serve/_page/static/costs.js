// Draw the cost of each day as a bar that is split by route or by client, and a table of the sums.

import { counted, find, make } from "./elements.js";

const COLORS = 6; // Smaller spenders share one more color.

export function drawCosts({ days, rows }, split) {
  find("#cost-summary").textContent = summary(rows);
  if (!rows.length) return find("#costs").replaceChildren();
  const groups = grouped(rows, (row) => row[split] ?? "(no named client)");
  groups.sort((a, b) => sum(b.rows) - sum(a.rows));
  groups.forEach((group, rank) => (group.color = `color-${Math.min(rank, COLORS)}`));
  const hasCost = sum(rows) > 0;
  find("#costs").replaceChildren(hasCost ? chart(days, rows, groups) : "", table(groups, split));
}

function summary(rows) {
  if (!rows.length) return "The usage ledger has no calls from these days.";
  const [estimated, unpriced] = [sum(rows, "estimated_cost"), sum(rows, "unpriced")];
  return [
    `${dollars(sum(rows))} for ${counted(sum(rows, "attempts"), "call")}. Days are in UTC.`,
    estimated ? `Of that, ${dollars(estimated)} is estimated.` : "",
    unpriced ? `It leaves out ${counted(unpriced, "call")} with no known price.` : "",
  ].join(" ");
}

function chart(days, rows, groups) {
  const costOn = (day, some) => sum(some.filter((row) => row.day === day));
  const highest = Math.max(...days.map((day) => costOn(day, rows)));
  const bars = days.map((day) => {
    const label = `${day}: ${dollars(costOn(day, rows))}`;
    const bar = make("div", { className: "bar", role: "img", ariaLabel: label, title: label });
    for (const group of groups) {
      const cost = costOn(day, group.rows);
      if (!cost) continue;
      const title = `${label}\n${group.name}: ${dollars(cost)}`;
      const part = make("div", { className: group.color, title });
      part.style.height = `${(100 * cost) / highest}%`;
      bar.append(part);
    }
    return bar;
  });
  const ticks = [days[0], days[days.length >> 1], days.at(-1)];
  return make(
    "figure",
    {},
    make("small", {}, `${dollars(highest)} a day`),
    make("div", { className: "bars" }, ...bars),
    make("div", { className: "ticks" }, ...ticks.map((day) => make("small", {}, day))),
  );
}

function table(groups, split) {
  const titles = [split === "route" ? "Route" : "Client", "Calls", "Cost"];
  const lines = groups.map(({ name, color, rows }) => {
    const isUnknown = !sum(rows) && sum(rows, "unpriced");
    return make(
      "tr",
      {},
      make("th", { scope: "row" }, make("span", { className: `swatch ${color}` }), name),
      make("td", {}, sum(rows, "attempts").toLocaleString("en")),
      make("td", {}, isUnknown ? "unknown" : dollars(sum(rows))),
    );
  });
  const head = make("tr", {}, ...titles.map((title) => make("th", {}, title)));
  return make("table", {}, make("thead", {}, head), make("tbody", {}, ...lines));
}

function grouped(rows, nameOf) {
  const groups = new Map();
  for (const row of rows) {
    const name = nameOf(row);
    if (!groups.has(name)) groups.set(name, { name, rows: [] });
    groups.get(name).rows.push(row);
  }
  return [...groups.values()];
}

function sum(rows, field = "cost") {
  return rows.reduce((total, row) => total + row[field], 0);
}

function dollars(amount) {
  const digits = amount && amount < 0.01 ? { maximumSignificantDigits: 2 } : {};
  return amount.toLocaleString("en", { style: "currency", currency: "USD", ...digits });
}
