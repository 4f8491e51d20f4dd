// Sign in, keep the page up to date, and send its forms.

import { drawCosts } from "./costs.js";
import { counted, find, make } from "./elements.js";
import { drawRoutes } from "./routes.js";

const REFRESH_MS = 10_000;
const NOTICE_MS = 8_000;
const KEY_ITEM = `llmbay admin key ${location.pathname}`;

const dialog = find("dialog");
const fields = find("#endpoint").elements;
const modelsByRoute = new Map();
let overview, costs, presets, saveEndpoint, noticeTimer;
let latestRefresh = 0;

// Talking to the gateway

async function ask(path, form) {
  const response = await fetch(`page/api/${path}`, {
    method: form ? "POST" : "GET",
    headers: {
      authorization: `Bearer ${sessionStorage.getItem(KEY_ITEM)}`,
      "content-type": "application/json",
    },
    body: form && JSON.stringify(form),
  }).catch(() => {
    throw new Error("The gateway does not answer.");
  });
  const body = await response.json().catch(() => null);
  if (response.ok && body) return body;
  const message = body?.error ?? `The gateway answered with status ${response.status}.`;
  if (response.status === 401) signOut(message);
  throw new Error(message);
}

async function change(path, form) {
  const { done } = await ask(path, form);
  dialog.close();
  modelsByRoute.clear();
  await refresh();
  find("#done").textContent = done;
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => (find("#done").textContent = ""), NOTICE_MS);
}

function onSubmit(selector, work) {
  const form = find(selector);
  const [error, button] = [form.querySelector(".error"), form.querySelector("[type=submit]")];
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    // A button that was really disabled would lose the keyboard's focus.
    if (button.ariaDisabled) return;
    button.ariaDisabled = "true";
    error.textContent = "";
    await work(form.elements).catch((failure) => (error.textContent = failure.message));
    button.ariaDisabled = null;
  });
}

// Signing in

async function signIn(key) {
  if (!/^[ -~]+$/.test(key)) return signOut("That is not the admin key. Copy it again.");
  sessionStorage.setItem(KEY_ITEM, key);
  await refresh();
}

function signOut(reason = "") {
  latestRefresh++;
  sessionStorage.removeItem(KEY_ITEM);
  dialog.close();
  showSignedIn(false);
  find("#sign-in .error").textContent = reason;
  find("#sign-in input").focus();
}

function showSignedIn(isSignedIn) {
  find("main").hidden = find("#sign-out").hidden = !isSignedIn;
  find("#sign-in").hidden = isSignedIn;
}

function start() {
  const key = location.hash.match(/^#key=(.+)/)?.[1] ?? sessionStorage.getItem(KEY_ITEM);
  history.replaceState(null, "", location.pathname);
  key ? signIn(key) : signOut();
}

// Showing what is so

async function refresh() {
  const turn = ++latestRefresh;
  const [seen, spent] = await Promise.allSettled([ask("overview"), ask("costs")]);
  if (turn !== latestRefresh) return;
  find("#offline").textContent = seen.reason?.message ?? "";
  if (seen.reason) return;
  showSignedIn(true);
  // What has not changed is not drawn again, so that a selection or a reader's place survives.
  if (differ(overview, seen.value)) drawOverview((overview = seen.value));
  if (spent.reason) {
    costs = undefined;
    find("#cost-summary").textContent = spent.reason.message;
    find("#costs").replaceChildren();
  } else if (differ(costs, spent.value)) {
    drawCosts((costs = spent.value), find("#split").value);
  }
  suggestModels();
}

const differ = (one, other) => JSON.stringify(one) !== JSON.stringify(other);

function drawOverview({ model, read_only, refused, warnings }) {
  drawRoutes(overview, { move: openMove, key: openKey });
  drawList("#refused", refused);
  drawList("#warnings", warnings);
  find("#model-now").textContent = model ?? "none";
  find("#try [name=model]").defaultValue = model ?? "";
  find("#read-only").textContent = read_only && `This page cannot change anything. ${read_only}`;
  for (const control of document.querySelectorAll(".writes")) control.disabled = !!read_only;
}

function drawList(selector, lines) {
  find(selector).hidden = !lines.length;
  find(`${selector} ul`).replaceChildren(...lines.map((line) => make("li", {}, line)));
}

function suggestModels() {
  const names = overview.routes.flatMap(({ name }) => modelsByRoute.get(name) ?? `${name}/`);
  const list = find("#models");
  if (differ(names, Array.from(list.options, (option) => option.value))) {
    list.replaceChildren(...names.map((value) => make("option", { value })));
  }
}

async function listModels(event) {
  const route = overview.routes.find(({ name }) => event.target.value === `${name}/`)?.name;
  if (!route || modelsByRoute.has(route)) return;
  // Many servers have no list, and any id can be typed without one.
  const models = await ask("models", { route }).catch(() => []);
  if (models.length) modelsByRoute.set(route, models);
  suggestModels();
}

// The dialog, which adds a route, moves one, or takes a new key

function openDialog({ title, advice, shown, url = "", save }) {
  find("#endpoint").reset();
  find("#endpoint .error").textContent = "";
  find("#dialog-title").textContent = title;
  find("#dialog-advice").textContent = advice;
  for (const name of ["preset", "route", "base_url", "key", "no_key"]) {
    fields[name].disabled = fields[name].closest("label").hidden = !shown.includes(name);
  }
  fields.base_url.value = url;
  saveEndpoint = save;
  dialog.showModal();
}

function typedEndpoint() {
  return { base_url: fields.base_url.value, key: fields.no_key.checked ? null : fields.key.value };
}

async function openAdd() {
  presets = await ask("presets");
  const providers = [...new Set(presets.map((preset) => preset.provider))].sort().reverse();
  const groups = new Map(providers.map((p) => [p, make("optgroup", { label: `${p} protocol` })]));
  presets.forEach(({ provider, name }, value) => {
    const text = name ?? `any ${provider}-compatible server`;
    groups.get(provider).append(make("option", { value }, text));
  });
  fields.preset.replaceChildren(...groups.values());
  fields.route.defaultValue = "";
  openDialog({
    title: "Add a route",
    advice: "The route uses the key that you type here, or none.",
    shown: ["preset", "route", "base_url", "key", "no_key"],
    save() {
      const { provider, name: preset } = presets[fields.preset.value];
      const route = fields.route.value;
      return change("add-route", { route, provider, preset, ...typedEndpoint() });
    },
  });
}

function fillFromPreset() {
  const preset = presets[fields.preset.value];
  fields.route.defaultValue = preset.name ?? "";
  fields.base_url.value = preset.base_url ?? "";
  fields.key.value = ""; // It was typed for another server.
  fields.key.disabled = fields.no_key.checked = preset.key_optional;
}

function openMove(route, endpoint) {
  openDialog({
    title: `Move ${route.name}`,
    advice: "The endpoint and the key change as one step. The present key does not go along.",
    shown: ["base_url", "key", "no_key"],
    url: endpoint.base_url,
    save: () => change("move", { route: route.name, ...typedEndpoint() }),
  });
}

function openKey(route, { base_url }, position) {
  openDialog({
    title: `A new key for ${route.name}`,
    advice: `It is only for the server at ${base_url}, and is never shown again.`,
    shown: ["key"],
    save: () =>
      change("rotate-key", { route: route.name, base_url, position, key: fields.key.value }),
  });
}

// Trying a prompt

async function tryPrompt({ model, prompt }) {
  const [answer, facts] = [find("#answer"), find("#answer-facts")];
  answer.textContent = "";
  facts.textContent = "Waiting for the answer…";
  try {
    const reply = await ask("try", { model: model.value.trim(), prompt: prompt.value });
    const tokens = reply.usage && reply.usage.input_tokens + reply.usage.output_tokens;
    answer.textContent = reply.text;
    facts.textContent = [
      !reply.whole && `Not a whole answer (${reply.finish_reason})`,
      reply.model,
      `${reply.seconds.toFixed(2)} s`,
      tokens && counted(tokens, "token"),
      reply.failed_attempts && `after ${counted(reply.failed_attempts, "failed attempt")}`,
    ].filter(Boolean).join(" · ");
  } catch (failure) {
    facts.textContent = "";
    throw failure;
  } finally {
    if (sessionStorage.getItem(KEY_ITEM)) refresh();
  }
}

// Wiring

onSubmit("#sign-in", async ({ key }) => {
  await signIn(key.value.trim());
  key.value = "";
});
onSubmit("#default-model", async ({ model }) => {
  await change("default-model", { model: model.value });
  model.value = "";
});
onSubmit("#endpoint", () => saveEndpoint());
onSubmit("#try", tryPrompt);
find("#add-route").onclick = () =>
  openAdd().catch((failure) => (find("#offline").textContent = failure.message));
find("#cancel").onclick = () => dialog.close();
find("#sign-out").onclick = () => signOut();
find("#split").onchange = (event) => costs && drawCosts(costs, event.target.value);
fields.preset.onchange = fillFromPreset;
fields.no_key.onchange = () => (fields.key.disabled = fields.no_key.checked);
dialog.onclose = () => dialog.open || (fields.key.value = "");
for (const input of document.querySelectorAll("[list=models]")) input.oninput = listModels;
addEventListener("hashchange", start);
setInterval(() => !document.hidden && sessionStorage.getItem(KEY_ITEM) && refresh(), REFRESH_MS);
start();
