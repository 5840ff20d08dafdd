// Keeps the page live, and sends its forms. The key travels in a header, never in a cookie: a browser would send a
// cookie to every port of this host, and with the requests of other sites.
"use strict";

const EVERY = 2000;
const byId = (id) => document.getElementById(id);
let latest = 0, timer, fading;

function send(url, options = {}, key = localStorage.getItem("labtide")) {
  return fetch(url, { ...options, headers: { Authorization: `Bearer ${key}` }, cache: "no-store" });
}

// Changes only what differs, so that typed text, open panels and the selection stay. An element with an id or a key is
// never turned into another, so a form or a link can't come to be about another experiment.
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.nodeValue = fresh.nodeValue);
  for (const { name } of [...old.attributes]) if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (name !== "open") old.setAttribute(name, value);
  const kind = (node) => `${node.nodeName} ${node.getAttribute?.("id") ?? node.dataset?.key ?? ""}`;
  const spare = Map.groupBy(old.childNodes, kind);
  const pairs = [...fresh.childNodes].map((child) => [spare.get(kind(child))?.shift(), child]);
  for (const unused of [...spare.values()].flat()) unused.remove();
  let next = old.firstChild;
  for (const [twin, child] of pairs) {
    if (twin) morph(twin, child);
    if (twin && twin === next) next = next.nextSibling;
    else old.insertBefore(twin ?? child, next);
  }
}

async function refresh() {
  clearTimeout(timer);
  const turn = ++latest;
  let trouble = "";
  try {
    const answer = await send(location.href, { signal: AbortSignal.timeout(15000) });
    const text = await answer.text();
    if (turn !== latest) return;
    if (answer.headers.get("Content-Type").startsWith("text/html")) {
      const page = new DOMParser().parseFromString(text, "text/html");
      page.getElementById("sign-in")?.removeAttribute("hidden");
      morph(byId("page"), page.getElementById("page"));
      document.title = page.title;
    } else trouble = text;
  } catch {
    trouble = "The scheduler isn't answering, so this page is out of date. It will carry on by itself.";
  }
  if (turn !== latest) return;
  Object.assign(byId("trouble"), { textContent: trouble, hidden: !trouble });
  if (!document.hidden) timer = setTimeout(refresh, EVERY);
}

function tell(text, failed = false) {
  clearTimeout(fading);
  Object.assign(byId("message"), { textContent: text, hidden: !text, className: failed ? "failed" : "" });
  if (!failed) fading = setTimeout(() => tell(""), 8000);
}

// Returns whether it worked.
async function act(url, options, key) {
  try {
    const answer = await send(url, options, key);
    const file = answer.headers.get("Content-Disposition")?.match(/UTF-8''(.*)/);
    if (!answer.ok) tell(answer.status === 401 ? "This lab doesn't accept that token." : await answer.text(), true);
    else if (file) {
      const link = Object.assign(document.createElement("a"), { download: decodeURIComponent(file[1]) });
      link.href = URL.createObjectURL(await answer.blob());
      link.click();
      setTimeout(() => URL.revokeObjectURL(link.href), 60000);
    } else if (key) localStorage.setItem("labtide", await answer.text());
    else tell(await answer.text());
    return answer.ok;
  } catch {
    tell("No answer came. Look at the page before you try again, since it may have worked.", true);
    return false;
  }
}

async function signIn(fields) {
  const given = (await fields.get("file").text()) || fields.get("token").trim();
  const token = given.match(/labtide_[\w-]+/)?.[0] ?? "none";
  if (await act("/session", { method: "POST" }, token)) tell("");
}

document.addEventListener("submit", async (event) => {
  event.preventDefault();
  const form = event.target, button = event.submitter, fields = new FormData(form, button);
  const { action, confirm: question } = { ...form.dataset, ...button?.dataset };
  if (!action) return void (location.search = new URLSearchParams(fields));
  if (question && !confirm(question)) return;
  if (button) button.disabled = true;
  if (action === "sign-in") await signIn(fields);
  else if (action === "sign-out") localStorage.removeItem("labtide");
  else if (await act(`/actions/${action}`, { method: "POST", body: fields })) {
    form.reset();
    form.closest("details")?.removeAttribute("open");
  }
  if (button) button.disabled = false;
  refresh();
});

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[download][href^='/']");
  if (link) {
    event.preventDefault();
    act(link.href);
  } else if (event.target.id === "message" && getSelection().isCollapsed) tell("");
});

function begin() {
  const key = location.hash.match(/^#key=([\w.]+)$/);
  if (key) {
    localStorage.setItem("labtide", key[1]);
    history.replaceState(null, "", location.pathname + location.search);
  }
  refresh();
}

document.addEventListener("visibilitychange", () => document.hidden || refresh());
addEventListener("hashchange", begin);
begin();
