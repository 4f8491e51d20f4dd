// Draw the table of routes, with a row for each endpoint.

import { counted, find, make } from "./elements.js";

const KEY_TONES = { set: "good", "signs in": "good", unusable: "bad", missing: "warn" };

// A default route that nobody has set up comes last, and its missing key is no fault.
const inUse = (route) => route.has_settings || route.endpoints[0].key !== "missing";

export function drawRoutes(overview, actions) {
  const routes = [...overview.routes].sort((a, b) => inUse(b) - inUse(a));
  const rows = routes.flatMap((route) =>
    route.endpoints.map((endpoint, position) => row(route, endpoint, position, actions)),
  );
  const focused = document.activeElement.id;
  find("#routes tbody").replaceChildren(...rows);
  document.getElementById(focused)?.focus();
}

function row(route, endpoint, position, actions) {
  const place = route.is_pool ? `${position + 1} of ${route.endpoints.length}` : "";
  const button = (text, action) =>
    make("button", {
      id: `${action.name}/${route.name}/${position}`,
      className: "writes",
      textContent: text,
      ariaLabel: `${text}: ${route.name} ${place}`.trim(),
      onclick: () => action(route, endpoint, position),
    });
  const hasKey = ["set", "unusable"].includes(endpoint.key);
  // A pool's list is not edited here, so an endpoint that names no key cannot be given one.
  const takesKey = !route.signs_in && !(route.is_pool && endpoint.key === "not needed");
  const buttons = make(
    "div",
    { className: "buttons" },
    endpoint.base_url && !route.is_pool && button("Move", actions.move),
    endpoint.base_url && takesKey && button(hasKey ? "Rotate key" : "Set key", actions.key),
  );
  const kind = [route.provider !== route.name && route.provider, place].filter(Boolean).join(", ");
  return make(
    "tr",
    {},
    make("th", { scope: "row" }, route.name, note(kind)),
    make("td", { className: "url" }, make("code", {}, endpoint.base_url ?? "in this process")),
    make("td", { className: "health" }, ...health(endpoint)),
    make(
      "td",
      { className: "key" },
      inUse(route) ? badge(endpoint.key, KEY_TONES[endpoint.key]) : badge("not set"),
      note(endpoint.key_fault),
    ),
    make("td", { className: "actions" }, buttons),
  );
}

function health({ trouble, outcomes }) {
  const { ok = 0, ...failures } = outcomes;
  const failed = Object.values(failures).reduce((sum, count) => sum + count, 0);
  const detail = `${failed} of ${ok + failed} failed: ${Object.keys(failures).join(", ")}`;
  if (trouble) return [badge("in trouble", "bad"), note(trouble)];
  if (failed && ok) return [badge("some failures", "warn"), note(detail)];
  if (failed) return [badge("failing", "bad"), note(detail)];
  if (ok) return [badge("answering", "good"), note(counted(ok, "call"))];
  return [badge("no calls")];
}

const badge = (text, tone = "") => make("span", { className: `badge ${tone}` }, text);
const note = (text) => text && make("small", {}, text);
